"""Runs, clusters and cells side by side."""
