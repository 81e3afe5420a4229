system:
  cluster: lab
  slurm_version: 24.05.4
  partitions:
    p: {default: true, max_time_s: 86400, max_nodes: null, up: true}
  nodes:
    - {name: n1, main: false, cpus: 8, memory_mib: 64000, gpus: 4, gpu_types: [a100], usable: true, partitions: [p], switch: leaf1}
    - {name: n2, main: false, cpus: 8, memory_mib: 64000, gpus: 4, gpu_types: [a100], usable: true, partitions: [p], switch: leaf1}
    - {name: n3, main: false, cpus: 8, memory_mib: 64000, gpus: 4, gpu_types: [a100], usable: true, partitions: [p], switch: leaf1}
