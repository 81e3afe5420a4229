container:
  runtime: apptainer
  image: /projects/images/hpcbench-cuda.sif
  mounts: [/scratch]
