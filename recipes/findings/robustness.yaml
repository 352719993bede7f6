# Three times the steps, the split by function, and training on descriptions that say nothing.
#   taskdesc sweep --config recipes/findings/robustness.yaml --output_dir outputs/findings
extends: base.yaml
grid:
  - {info_nats: [0, 3.219]}
  - {info_nats: [0, 3.219], split_by: function}
  - {info_nats: 3.219, control: uninformative_description}
  - {info_nats: [0, 3.219], max_steps: 4500}
seeds: [0, 1, 2]
