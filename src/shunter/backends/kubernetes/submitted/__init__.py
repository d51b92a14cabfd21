"""The jobs of `submit --image`, whose pods the service makes."""
