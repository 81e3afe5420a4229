"""The supervisor that runs on each node of a job."""
