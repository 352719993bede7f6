# One run with the paper's task and tokens, on a 3 × 64 decoder with look-back heads. docs/findings.md has its results.
#   taskdesc train --config recipes/synthetic/p11.yaml --info_nats 3.219 --output_dir outputs/p11
p: 11
info_nats: 0
shots: 23
repeats_in_training: true
eval_shots: [0, 1, 3, 7, 15, 23]
max_eval_samples: 1024
seed: 0

n_layer: 3
n_embd: 64
n_head: 4
look_back_heads: 2
look_back_at: inputs
init: induction
attn_implementation: eager

max_steps: 4500
per_device_train_batch_size: 64
bf16: true
optim: muon
muon_learning_rate: 0.01
muon_weight_decay: 0.15
muon_split_qkv: true
learning_rate: 0.007
weight_decay: 0.1
adam_beta2: 0.98
warmup_steps: 40
lr_scheduler_type: warmup_stable_decay
lr_scheduler_kwargs: {num_decay_steps: 1500, decay_type: linear}

per_device_eval_batch_size: 256
eval_strategy: steps
eval_steps: 500
logging_steps: 250
save_steps: 500
