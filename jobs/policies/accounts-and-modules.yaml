# A site that charges an account, limits the queue, and provides its libraries as modules.
account: physics
qos: normal
max_queued: 100
max_time: 12:00:00
setup:
  - module purge
  - module load cuda nccl
  - export TMPDIR=/scratch/${SLURM_JOB_ID}
env:
  NCCL_SOCKET_IFNAME: ib0
sbatch:
  mail-type: FAIL
