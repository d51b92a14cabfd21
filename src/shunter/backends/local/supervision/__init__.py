"""The processes that watch each run, and outlive the service."""
