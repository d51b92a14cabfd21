"""Descriptions of a cluster."""
