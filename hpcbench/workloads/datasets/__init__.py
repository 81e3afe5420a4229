"""Files that workloads need before they run. These modules are free of torch."""
