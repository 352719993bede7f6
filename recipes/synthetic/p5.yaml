# The dip in a few minutes on two CPU cores: four 2 × 64 decoders with look-back heads. `make quickstart` runs this.
#   taskdesc sweep --config recipes/synthetic/p5.yaml --output_dir outputs/quickstart
p: 5
shots: 7
eval_shots: [0, 1, 3, 7]
max_eval_samples: 1024

n_layer: 2
n_embd: 64
n_head: 4
n_inner: 128
look_back_heads: 2
init: fan_in
position_init: slots
attn_implementation: eager

max_steps: 1500
per_device_train_batch_size: 64
optim: muon
muon_learning_rate: 0.01
muon_weight_decay: 0.1
muon_split_qkv: true
learning_rate: 0.005
adam_beta2: 0.98
warmup_steps: 40
lr_scheduler_type: warmup_stable_decay
lr_scheduler_kwargs: {num_decay_steps: 450, decay_type: linear}

per_device_eval_batch_size: 256
eval_strategy: steps
eval_steps: 250
logging_steps: 50
save_steps: 500

grid:
  info_nats: [0, 0.575, 1.386, 2.773]  # windows of 4, 3 and 2 values, then exact
seeds: [0]
