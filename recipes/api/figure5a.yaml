# Figure 5A: a model is asked for the task and the answer, on 50 prompts a cell. The key comes from OPENAI_API_KEY.
# The paper does not list its levels and shot counts, so these are ours.
#   taskdesc sweep --config recipes/api/figure5a.yaml --output_dir outputs/figure5a --dry_run
model_name_or_path: gpt-4.1  # the paper used GPT-4, which OpenAI no longer serves
endpoint: https://api.openai.com/v1
do_train: false
reply: task_and_answer
max_new_tokens: 1024
p: 11
split_by: pair
distinct_inputs: false
shots: 15
eval_shots: [1, 3, 7, 15]
eval_splits: [test]
max_eval_samples: 50
grid:
  info_nats: [0, 0.713, 1.386, 1.833, 2.303, 3.219, 3.912, 4.605]
seeds: [0]
