# Figure 5B: a model for each description, shot count and seed, with and without task prediction, in both encodings.
#   taskdesc sweep --config recipes/cofe/figure5b.yaml --output_dir outputs/figure5b
extends: gpt2_large.yaml
save_strategy: "no"  # a checkpoint takes 9 GB
task_loss_weight: 1
grid:
  encoding: [paper, text]
  condition: [none, partial, full]
  task_prediction: [false, true]
  shots: [2, 4, 6, 8, 10]
seeds: [0, 1, 2]
