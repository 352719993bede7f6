# Question 3: with and without task prediction.
#   taskdesc sweep --config recipes/findings/p11/task_prediction.yaml --output_dir outputs/findings-p11
extends: ../../synthetic/p11_figure1.yaml
grid:
  info_nats: [3.912]
  task_prediction: [false, true]
seeds: [0, 1, 2]
