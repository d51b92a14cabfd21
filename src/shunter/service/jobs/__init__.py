"""The service's books of jobs and runs, and every change to them."""
