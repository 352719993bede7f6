# One run with the paper's task, tokens and split, on a plain 3 × 64 GPT-2.
#   taskdesc train --config recipes/synthetic/p11.yaml --info_nats 3.912 --seed 1 --output_dir outputs/p11
p: 11
info_nats: 0
shots: 15
split_by: pair
eval_shots: [0, 1, 3, 7, 15]
max_eval_samples: 1024
seed: 0

n_layer: 3
n_embd: 64
n_head: 4
init: fan_in
position_init: factored
attn_implementation: eager

# These are ours, and not the paper's. The skew gets a model this small off chance, and the decay stops it memorising.
input_skew: 1.5
input_skew_until: 0.28
muon_weight_decay: 0.2
weight_decay: 0.1

max_steps: 2800
per_device_train_batch_size: 64
bf16: true
optim: muon
muon_learning_rate: 0.02
muon_split_qkv: true
learning_rate: 0.005
adam_beta2: 0.98
warmup_steps: 40
lr_scheduler_type: warmup_stable_decay
# An exact description generalises while the rate is high, and learning from examples improves once it is low.
lr_scheduler_kwargs: {num_decay_steps: 1960, decay_type: linear}

per_device_eval_batch_size: 256
eval_strategy: steps
eval_steps: 400
logging_steps: 100
save_steps: 800
