# Figure 5B's comparison on the paper's own model, with LoRA. A cell takes 40 minutes on one core with bfloat16.
#   taskdesc sweep --config recipes/findings/cofe_large.yaml --output_dir outputs/cofe_large
# Fixed beforehand: the accuracy of `partial` and of `full` on unseen tasks, each against `none`, on each seed.
extends: ../cofe/gpt2_large.yaml
shots: 2
max_eval_samples: 400
eval_splits: [test, test_seen]

use_peft: true
lora_r: 16
lora_alpha: 32
lora_dropout: 0

bf16: true
max_steps: 600  # as for `gpt2`. On seed 100, 400 were enough for 0.92 on seen tasks.
learning_rate: 4e-4
max_grad_norm: 1
warmup_steps: 10
lr_scheduler_type: warmup_stable_decay
lr_scheduler_kwargs: {num_decay_steps: 150}
save_steps: 100

grid:
  condition: [none, partial, full]
seeds: [10, 11]
