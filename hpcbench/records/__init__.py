"""The on-disk contract between the login node and the compute nodes."""
