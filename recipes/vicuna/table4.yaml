# Table 4, second row: an adapter for each level.
#   taskdesc sweep --config recipes/vicuna/table4.yaml --output_dir outputs/vicuna-table4
extends: lora.yaml
grid:
  info_nats: [0, 0.21, 0.45, 0.73, 1.39, 1.83, 3.22, 4.02, 4.27, 4.61]
