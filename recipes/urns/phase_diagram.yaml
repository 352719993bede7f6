# Where does a description hurt? A small decoder for each number of training urns and each level.
#   taskdesc sweep --config recipes/urns/phase_diagram.yaml --output_dir outputs/phase_diagram
extends: urns.yaml
eval_shots: null
grid:
  task_options.tasks: [8, 32, 128, 512, fresh]
  info_nats: [0, 1.386, 2.773, 4.159, 5.545, 8.318, 11.09]  # 0, 2, 4, 6, 8, 12 and all 16 colours
seeds: [0]
