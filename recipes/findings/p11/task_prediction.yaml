# Without task prediction, and with it at two weights.
#   taskdesc sweep --config recipes/findings/p11/task_prediction.yaml --output_dir outputs/findings-p11
extends: ../../synthetic/p11_figure1.yaml
grid:
  - {info_nats: 3.912}
  - {info_nats: 3.912, task_prediction: true, task_loss_weight: [0.1, 1.0]}
seeds: [0, 1, 2]
