# Does a fine-tune still listen, and what keeps it so? Labels, short answers and long ones, each tuned in five ways.
#   python benchmarks/instruction_data.py --task sentiment --rows 600 --output_dir data/listening
#   python benchmarks/instruction_data.py --task antonyms --rows 600 --output_dir data/listening
#   python benchmarks/instruction_data.py --task parses --rows 360 --output_dir data/listening
#   taskdesc sweep --config recipes/own_data/listening.yaml --output_dir outputs/listening
# The comparisons are the report's, for each task: the anchored arm against the same arm without the anchor, on the
# task; against the untuned model, on all questions of the listening check; and against replay, on those too.
model_name_or_path: HuggingFaceTB/SmolLM2-360M-Instruct
grid:
  - dataset_name: &tasks [data/listening/sentiment.json, data/listening/antonyms.json, data/listening/parses.json]
    description_dropout: [0, 0.5, 1]
  - dataset_name: *tasks
    description_dropout: 1
    anchor_weight: 1
    anchor_prompts: [null, recipes/own_data/general_prompts.csv]  # the second is replay
seeds: [10, 11, 12]
data_seed: 0
test_share: 0.25
max_new_tokens: 128

use_peft: true
num_train_epochs: 1
per_device_train_batch_size: 8
warmup_steps: 0.05
bf16: true
