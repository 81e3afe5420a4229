# A minute's proof that hpcbench works here. Its numbers say nothing about the hardware.
_smoke: {tiny: true}

fp32:
  inherits: _smoke
  workload: matmul
  tags: [diagnostic, flops]
  options: {precision: fp32}

resnet50:
  inherits: _smoke
  workload: image_classifier
  tags: [vision]
  weight: 1
  options: {model: resnet50, precision: fp32}

bert-fp32:
  inherits: _smoke
  workload: transformer
  group: bert
  tags: [nlp]
  weight: 1
  options: {model: bert, precision: fp32}

opt-1_3b-multinode:
  inherits: _smoke
  workload: transformer
  group: opt
  plan: multinode
  num_machines: 2
  tags: [nlp, multinode]
  weight: 1
  options: {model: opt-1.3b, parallel: ddp, batch_size: 1, precision: fp32}
