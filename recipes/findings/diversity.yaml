# The phase diagram on the paper's task: the quickstart with 20 to 80 of the 100 pairs (a, b) in training.
#   taskdesc sweep --config recipes/findings/diversity.yaml --output_dir outputs/diversity
extends: ../quickstart.yaml
eval_shots: [1, 7]
eval_strategy: "no"
grid:
  train_share: [0.2, 0.35, 0.5, 0.8]
  info_nats: [0, 1.386, 2.408, 3.219, 3.912, 4.605]
seeds: [0, 1, 2]
