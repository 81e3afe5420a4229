"""Starts supervisors, through submitit or directly, and follows their jobs."""
