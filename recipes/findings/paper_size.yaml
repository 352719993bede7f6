# Figure 1 with the paper's tokens and its 24 × 256 decoder, but with Muon and far fewer steps. For one GPU.
#   taskdesc sweep --config recipes/findings/paper_size.yaml --output_dir outputs/paper_size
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
max_steps: 4000
eval_steps: 500
save_steps: 2000

eval_info_nats: [0, 1.386, 3.219, 4.605]
eval_controls: [wrong_description, uninformative_description, shuffled_labels]
grid:
  seed: [0, 1, 2]
  info_nats: [0, 1.386, 3.219, 4.605]
