# With and without task prediction.
#   taskdesc sweep --config recipes/findings/task_prediction.yaml --output_dir outputs/findings
extends: base.yaml
grid:
  info_nats: [0, 3.219]
  task_prediction: [false, true]
seeds: [0, 1, 2]
