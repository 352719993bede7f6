# Table 5: Vicuna as it comes, asked to explain itself. The explanations are `raw` in each run's predictions.parquet.
#   taskdesc sweep --config recipes/vicuna/table5.yaml --output_dir outputs/vicuna-table5
model_name_or_path: lmsys/vicuna-13b-v1.5
prompt_format: vicuna
do_train: false
reply: explanation
p: 11
split_by: pair
distinct_inputs: false
shots: 15
eval_splits: [test]
max_eval_samples: 100
per_device_eval_batch_size: 4
grid:
  info_nats: [0, 0.11, 0.21, 0.45, 0.71, 1.39, 2.41, 3.22, 3.91, 4.61]
seeds: [0]
