# A minute's proof that hpcbench works here. Its numbers say nothing about the hardware.
include: [standard]

_defaults:
  enabled: false
  tiny: true

fp32: {enabled: true}
resnet50: {enabled: true}
bert-fp32: {enabled: true}
opt-1_3b-multinode: {enabled: true}
