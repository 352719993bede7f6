# Arbitrary labels and description dropout, to compare with urns.yaml's row of 64 urns.
#   taskdesc sweep --config recipes/findings/urns_controls.yaml --output_dir outputs/urns_controls
extends: ../urns/urns.yaml
eval_shots: null
eval_splits: [test]
eval_info_nats: [0]  # each model is also tested with its description withheld
grid:
  - {task_options.arbitrary_labels: true}
  - {description_dropout: [0.1, 0.5, 0.9]}
task_options.tasks: [64]
info_nats: [4.159, 11.09]
seeds: [0, 1, 2, 3, 4]
