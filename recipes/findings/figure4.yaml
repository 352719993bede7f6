# Does task prediction help (the paper's Figure 4)? The comparison was fixed beforehand: unseen accuracy with it minus
# without, at each level, at one example and at seven, with 95% intervals that are paired by seed.
#   taskdesc sweep --config recipes/findings/figure4.yaml --output_dir outputs/task-prediction
extends: curve.yaml
task_loss_weight: 0.1
grid:
  info_nats: [0, 3.912, 4.605]
  task_prediction: [false, true]
