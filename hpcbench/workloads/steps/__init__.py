"""What one step of each built-in workload is. Only workers import these."""
