# The parallel circuit with linear encoding, on the built-in top-hat. Two encodings reach
# 2 frequencies, with which no series can have a mean squared error below 0.04729.
#   qtorch fit --config training/parallel-linear.yaml
model:
  architecture: fourier-qnn
  bare: true
  layout: parallel
  encoding: linear
  repeats: 2
  depth: 3
  learning_rate: 0.1
trainer:
  max_epochs: 400
