#!/usr/bin/env bash
# Runs a suite on every node of one allocation, for sites that prefer one big job to many small ones.
#
#   sbatch --partition a100 --nodes 2 --gres gpu:4 jobs/in-allocation.sbatch --config hardware
#
#SBATCH --job-name=hpcbench
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=2:00:00
exec hpcbench run --yes "$@"
