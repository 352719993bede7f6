# One small decoder on the urns.
#   taskdesc train --config recipes/urns/urns.yaml --task_options.tasks 32 --info_nats 2.773 --output_dir outputs/urns
task_family: urns
task_options: {tasks: 64}
info_nats: 0
shots: 8
eval_shots: [0, 4, 8]
max_eval_samples: 2048
metric: log_loss  # even an ideal learner names only one ball in eight
seed: 0

n_layer: 2
n_embd: 32
n_head: 2
init: fan_in
attn_implementation: eager

max_steps: 1000
per_device_train_batch_size: 128
optim: muon
muon_learning_rate: 0.02
muon_weight_decay: 0.05
learning_rate: 0.01
adam_beta2: 0.98
warmup_steps: 20
lr_scheduler_type: linear

per_device_eval_batch_size: 512
save_strategy: "no"
