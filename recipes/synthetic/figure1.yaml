# Figures 1A and 1B: a model for each level, shot count and seed. Levels as in Table 8, shot counts as in Table 3.
#   taskdesc sweep --config recipes/synthetic/figure1.yaml --output_dir outputs/figure1
extends: paper.yaml
grid:
  info_nats: [0, 0.104, 0.207, 0.223, 0.329, 0.445, 0.713, 1.022, 1.386, 1.833, 2.303, 2.996, 3.219, 3.307, 3.506,
              3.624, 3.759, 3.912, 4.094, 4.317, 4.605]
  shots: [0, 1, 3, 7, 15, 23]
seeds: [0, 1, 2]
