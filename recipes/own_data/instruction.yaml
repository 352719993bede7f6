# Should your fine-tuning data carry its instruction, and does the model still work when that is reworded or missing?
#   taskdesc sweep --config recipes/own_data/instruction.yaml --dataset_name FILE --model_name_or_path MODEL \
#     --descriptions rewordings.yaml --output_dir outputs/instruction
# The arms have the same rows in the same order. They differ in the share of them that lacks the instruction, and in
# whether the model is anchored to its base.
grid:
  - {description_dropout: [0, 0.5, 1]}
  - {description_dropout: 1, anchor_weight: 1}
  - {do_train: false, seed: 0}
seeds: [0, 1, 2]
data_seed: 0  # so that every seed holds out the same rows

# With the instruction, without it, with a wrong one, and with each rewording.
eval_conditions: [all]
max_eval_samples: 300

use_peft: true
learning_rate: 3.0e-4
num_train_epochs: 2
per_device_train_batch_size: 8
warmup_steps: 0.05
bf16: true
