# Question 1 with the paper's tokens and its 24 × 256 decoder, but with Muon and far fewer steps. For one GPU.
#   taskdesc sweep --config recipes/findings/paper_size.yaml --output_dir outputs/findings/paper_size
extends: ../synthetic/paper_fast.yaml
eval_shots: [0, 1, 3, 15]
max_eval_samples: 512
distinct_inputs: true
init: fan_in
position_init: factored
optim: muon
muon_learning_rate: 0.005
muon_weight_decay: 0.1
learning_rate: 3e-3
adam_beta2: 0.98
max_grad_norm: 1
warmup_steps: 100
lr_scheduler_type: linear
max_steps: 3000
eval_steps: 500
save_strategy: "no"
