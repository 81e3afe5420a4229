tolerance: 5%
benchmarks:
  solver:
    - {expect: 100, tolerance: 10%}
    - {floor: 200, model: H100}
readings:
  gpu_model: identical
