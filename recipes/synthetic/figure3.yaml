# Figure 3B: learning curves at the six levels of Figure 1B. The models with 15 examples are those of Figure 3A.
#   taskdesc sweep --config recipes/synthetic/figure3.yaml --output_dir outputs/figure3
extends: paper.yaml
grid:
  info_nats: [0.104, 1.386, 3.219, 3.759, 4.094, 4.605]
  shots: [1, 15, 23]
seeds: [0, 1, 2]
