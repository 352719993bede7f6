# One run at p = 7 with no description, in about a minute on one CPU core.
#   taskdesc train --config recipes/synthetic/small.yaml --output_dir outputs/small
p: 7
split_by: pair  # the paper's split. The default also keeps tasks that compute the same function together
info_nats: 0
shots: 11
eval_shots: [0, 1, 3, 7, 11]
max_eval_samples: 1024
seed: 0

encoding: equations
n_layer: 2
n_embd: 64
n_head: 4
n_inner: 128
activation_function: relu
init: fan_in
attn_implementation: eager

max_steps: 600
per_device_train_batch_size: 64
optim: muon
muon_learning_rate: 0.01
muon_weight_decay: 0.2
learning_rate: 0.02
adam_beta2: 0.98
warmup_steps: 20
lr_scheduler_type: linear

per_device_eval_batch_size: 256
eval_strategy: steps
eval_steps: 100
logging_steps: 50
save_steps: 300
