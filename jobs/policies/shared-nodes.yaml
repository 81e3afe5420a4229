# A site that forbids --exclusive and --mem, and wants typed GPUs. Results are flagged shared_node.
exclusive: false
gpu_flag: gpus-per-node
gpu_typed: true
memory_flag: per-cpu
max_running: 8
sbatch:
  hint: nomultithread
