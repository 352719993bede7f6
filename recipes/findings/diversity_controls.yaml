# Arbitrary labels and description dropout, to compare with diversity.yaml's row of 50 pairs.
#   taskdesc sweep --config recipes/findings/diversity_controls.yaml --output_dir outputs/diversity_controls
extends: ../quickstart.yaml
eval_shots: [7]
eval_strategy: "no"
eval_splits: [test]
eval_info_nats: [0]  # each model is also tested with its description withheld
grid:
  - {arbitrary_labels: true}
  - {description_dropout: [0.1, 0.5, 0.9]}
train_share: [0.5]
info_nats: [3.912, 4.605]
seeds: [0, 1, 2]
