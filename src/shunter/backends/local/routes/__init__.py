"""Applying a run's routes to the switches."""
