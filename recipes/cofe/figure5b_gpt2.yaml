# Figure 5B's comparison at a size for a CPU: the smallest GPT-2, two examples, and half an hour a cell on one core.
#   taskdesc sweep --config recipes/cofe/figure5b_gpt2.yaml --output_dir outputs/figure5b-gpt2
extends: gpt2_large.yaml
model_name_or_path: openai-community/gpt2
shots: 2
max_eval_samples: 800
max_steps: 600
lr_scheduler_type: warmup_stable_decay  # so that the result does not hang on the last few batches of four
lr_scheduler_kwargs: {num_decay_steps: 150}
save_strategy: "no"
task_loss_weight: 1
grid:
  condition: [none, partial, full]
  task_prediction: [false, true]
seeds: [0]
