p: 11
info_nats: 0
shots: 15
repeats_in_training: true
input_skew: 1.5
input_skew_until: 0.4
eval_shots: [0, 1, 3, 7, 15]
max_eval_samples: 1024
seed: 0

n_layer: 3
n_embd: 64
n_head: 4
init: fan_in
position_init: factored
attn_implementation: eager

max_steps: 1500
per_device_train_batch_size: 64
bf16: true
optim: muon
muon_learning_rate: 0.01
muon_weight_decay: 0.3
muon_split_qkv: true
learning_rate: 0.005
weight_decay: 0.1
adam_beta2: 0.98
warmup_steps: 40
lr_scheduler_type: warmup_stable_decay
lr_scheduler_kwargs: {num_decay_steps: 450, decay_type: linear}

per_device_eval_batch_size: 256
eval_strategy: steps
eval_steps: 250
logging_steps: 50
save_steps: 500
