# Figure 1 with the paper's tokens and its 24 × 256 decoder, but with Muon and far fewer steps. For one GPU.
#   taskdesc sweep --config recipes/findings/paper_size.yaml --workers 6 --output_dir outputs/paper_size
# Fixed beforehand, for each level against 0 nats: the accuracy on unseen tasks with 15 examples, and the step at which
# the accuracy on seen tasks first reaches 0.25. The paper's dip is reproduced if 0.211 or 0.713 nats is clearly worse.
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
eval_steps: 200
save_steps: 2000

grid:
  seed: [10, 11, 12]
  info_nats: [0, 0.211, 0.713, 1.386, 3.219, 4.605]
