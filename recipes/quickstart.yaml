# Four small decoders without look-back heads, which some seeds leave untrained. `make quickstart` runs synthetic/p5.yaml.
#   taskdesc sweep --config recipes/quickstart.yaml --output_dir outputs/no-look-back
p: 5
shots: 7
eval_shots: all
max_eval_samples: 1024

n_layer: 2
n_embd: 64
n_head: 8
n_inner: 128
init: fan_in
position_init: factored
attn_implementation: eager

max_steps: 1100
per_device_train_batch_size: 96
optim: muon
muon_learning_rate: 0.015
muon_weight_decay: 0.2
learning_rate: 3e-3
adam_beta2: 0.98
warmup_steps: 50
lr_scheduler_type: warmup_stable_decay
lr_scheduler_kwargs: {num_decay_steps: 275, decay_type: linear}

per_device_eval_batch_size: 256
eval_strategy: steps
eval_steps: 220
logging_steps: 50
save_steps: 550

grid:
  info_nats: [0, 0.575, 1.386, 2.773]  # windows of width 4, 3, 2 and 1
seeds: [0]
