# A small QSP Kolmogorov-Arnold network with Hadamard mixing, on the built-in top-hat.
#   qtorch fit --config training/qsp-kan.yaml
# For a table of your own, add --data.path FILE --data.target COLUMN --model.widths null.
model:
  architecture: qsp-kan
  widths: [1, 8, 1]
  degree: 7
  mixing: hadamard
  weight_decay: 0.0
trainer:
  max_epochs: 600
