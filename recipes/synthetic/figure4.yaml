# Figures 4A and 4B: Figure 1 with and without task prediction. Given its output_dir, it reuses its runs.
#   taskdesc sweep --config recipes/synthetic/figure4.yaml --output_dir outputs/figure4
extends: figure1.yaml
task_loss_weight: 1
grid:
  task_prediction: [false, true]
