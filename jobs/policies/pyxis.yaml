container:
  runtime: pyxis
  image: /projects/images/hpcbench-cuda.sqsh
  args: [--no-container-mount-home]
