"""Reading GPUs and processes without torch. What cannot be read is left out."""
