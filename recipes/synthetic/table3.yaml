# Table 3: GPT-2 Large as it comes. `--eval_method rank` takes unparsed replies out of the picture.
#   taskdesc sweep --config recipes/synthetic/table3.yaml --output_dir outputs/table3
model_name_or_path: openai-community/gpt2-large
do_train: false
eval_method: generate
p: 11
split_by: pair
distinct_inputs: false
shots: 23
eval_shots: [0, 1, 3, 7, 15, 23]
eval_splits: [test]
max_eval_samples: 1024
per_device_eval_batch_size: 32
grid:
  info_nats: [0, 1.02, 3.22, 3.91, 4.61]
seeds: [0]
