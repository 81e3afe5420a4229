"""One process of a benchmark: `python -m hpcbench.worker ASSIGNMENT.json [SLOT]`."""
