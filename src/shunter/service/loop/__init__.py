"""The one thread that listens, decides, stores and sends."""
