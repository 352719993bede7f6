# LoRA on 15 instruction-induction tasks, tested on the other 7. The seed decides which those are.
#   taskdesc train --config recipes/instructions/lora.yaml --condition partial --output_dir outputs/instructions
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
task_family: instructions
condition: full
prompt_format: plain
shots: 4
eval_shots: [0, 1, 4]
max_eval_samples: 210  # of each split
seed: 0

task_prediction: false
description_dropout: 0.0

use_peft: true
lora_dropout: 0.0
max_steps: 100
per_device_train_batch_size: 1
gradient_accumulation_steps: 8
learning_rate: 3e-4
warmup_steps: 10
bf16: true

per_device_eval_batch_size: 32
save_steps: 25
