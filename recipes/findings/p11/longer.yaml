# Twice the steps, with a partial description.
#   taskdesc sweep --config recipes/findings/p11/longer.yaml --output_dir outputs/findings-p11
extends: ../../synthetic/p11_figure1.yaml
grid:
  info_nats: [3.912]
  max_steps: [4500, 9000]
seeds: [0, 1, 2]
