"""Keeps each run to its own GPUs, memory and share of processes, where a cgroup allows that."""
