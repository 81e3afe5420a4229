"""What the cluster is (System), what its site demands (Policy), and asking Slurm."""
