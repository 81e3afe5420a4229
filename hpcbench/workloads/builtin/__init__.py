"""One torch-free module for each built-in workload, named after it."""
