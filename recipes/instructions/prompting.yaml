# Does a description help a model as it comes? Every level and shot count, on all 22 instruction-induction tasks.
#   taskdesc sweep --config recipes/instructions/prompting.yaml --output_dir outputs/prompting
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
do_train: false
task_family: instructions
test_share: 1
prompt_format: plain  # upstream's, with half the tokens of a chat
shots: 8
eval_shots: [0, 1, 2, 4, 8]
max_eval_samples: 440  # 20 of each task. `skip_queries: 20` asks fresh ones, of which cause_and_effect has five
per_device_eval_batch_size: 32
grid:
  condition: [wrong, none, vague, partial, full]
seeds: [0]
