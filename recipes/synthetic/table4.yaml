# Table 4, first row: 12 layers and 15 examples.
#   taskdesc sweep --config recipes/synthetic/table4.yaml --output_dir outputs/table4
extends: paper.yaml
n_layer: 12
shots: 15
grid:
  info_nats: [0, 0.21, 0.45, 0.73, 1.39, 1.83, 3.22, 4.02, 4.27, 4.61]
seeds: [0, 1, 2]
