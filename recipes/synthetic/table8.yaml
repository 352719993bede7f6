# Table 8: no examples.
#   taskdesc sweep --config recipes/synthetic/table8.yaml --output_dir outputs/table8
extends: paper.yaml
shots: 0
grid:
  info_nats: [0, 0.104, 0.207, 0.223, 0.329, 0.445, 0.713, 1.022, 1.386, 1.833, 2.303, 2.996, 3.219, 3.307, 3.506,
              3.624, 3.759, 3.912, 4.094, 4.317, 4.605]
seeds: [0, 1, 2]
