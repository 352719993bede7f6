# Table 7: no information in the description.
#   taskdesc sweep --config recipes/synthetic/table7.yaml --output_dir outputs/table7
extends: paper.yaml
info_nats: 0
grid:
  shots: [0, 1, 3, 5, 7, 9, 11, 15, 17, 23]
seeds: [0, 1, 2]
