"""Scheduling the pods of a Kubernetes cluster."""
