"""Workloads: a torch-free definition of each, and an implementation that only workers import."""
