# `make quickstart`: the harm of a partial description, and its cure, in under four minutes on two CPU cores.
#   taskdesc sweep --config recipes/quickstart.yaml --output_dir outputs/quickstart
extends: synthetic/p11.yaml
split_by: function  # no unseen task computes a training task's function
max_eval_samples: 512

# This split trains on fewer functions, so it takes a longer skew and more decay to generalise.
max_steps: 3400
input_skew_until: 0.45
weight_decay: 0.4
lr_scheduler_kwargs: {num_decay_steps: 1400, decay_type: linear}
save_steps: 1200

grid:  # all 100 pairs (a, b) fit a description of 0 nats, two fit one of 3.912, and one fits one of 4.605
  - {info_nats: [0, 3.912]}
  - {info_nats: [3.912, 4.605], description_dropout: 0.5}
seeds: [10]
