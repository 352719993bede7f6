# One run at p = 7 with no description, for a CPU. How long it stays near chance depends on the seed's task split.
#   taskdesc train --config recipes/synthetic/small.yaml --output_dir outputs/small
p: 7
info_nats: 0
shots: 11
eval_shots: all
max_eval_samples: 1024
seed: 0

n_layer: 3
n_embd: 64
n_head: 8
n_inner: 128
init: fan_in
position_init: factored
attn_implementation: eager

max_steps: 4000
per_device_train_batch_size: 96
optim: muon
muon_learning_rate: 0.015
muon_weight_decay: 0.2
learning_rate: 3e-3
adam_beta2: 0.98
warmup_steps: 50
lr_scheduler_type: warmup_stable_decay
lr_scheduler_kwargs: {num_decay_steps: 1200, decay_type: linear}

per_device_eval_batch_size: 256
eval_strategy: steps
eval_steps: 250
logging_steps: 50
save_steps: 1000
