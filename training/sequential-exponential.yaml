# The sequential circuit with exponential encoding, on the built-in top-hat. Two encodings reach
# 4 frequencies, with which no series can have a mean squared error below 0.02471. One qubit
# cannot set them freely (Appendix C of the paper), so this circuit stops short of that floor.
#   qtorch fit --config training/sequential-exponential.yaml
model:
  architecture: fourier-qnn
  bare: true
  layout: sequential
  encoding: exponential
  repeats: 2
  depth: 3
  learning_rate: 0.1
trainer:
  max_epochs: 400
