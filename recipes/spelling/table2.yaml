# Tables 1 and 2: a served model on two spelling tasks. The key comes from OPENAI_API_KEY.
#   taskdesc sweep --config recipes/spelling/table2.yaml --output_dir outputs/table2
model_name_or_path: gpt-4.1  # the paper used GPT-4, which OpenAI no longer serves
endpoint: https://api.openai.com/v1
do_train: false
task_family: spelling
tasks: [second_word_letter, orthography_starts_with]
shots: 10
max_eval_samples: 200  # all of them
per_device_eval_batch_size: 16
grid:
  condition: [none, vague, partial, full]
seeds: [0]
