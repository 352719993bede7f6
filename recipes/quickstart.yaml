# `make quickstart`: the paper's curve in a few minutes on two CPU cores, from p11.yaml's decoder with 7 examples.
#   taskdesc sweep --config recipes/quickstart.yaml --output_dir outputs/quickstart
extends: synthetic/p11.yaml
shots: 7
eval_shots: [0, 1, 3, 7]

# Fewer examples share an input less often, so the skew is stronger and lasts longer.
input_skew: 1.6
input_skew_until: 0.55
muon_weight_decay: 0.35
weight_decay: 0.2

max_steps: 2600
per_device_train_batch_size: 80
muon_learning_rate: 0.01
lr_scheduler_kwargs: {num_decay_steps: 780, decay_type: linear}

grid:
  info_nats: [0, 1.386, 3.912, 4.605]  # 10 × 10, 5 × 5 and 1 × 2 pairs (a, b) fit the description, and then one
seeds: [0]
