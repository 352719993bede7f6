# Vicuna-13B with LoRA on the synthetic task, for a GPU with 40 GB. The paper gives only the 3 epochs.
#   accelerate launch --config_file accelerate_configs/one_gpu.yaml -m hf_taskdesc.train \
#     --config recipes/vicuna/lora.yaml --output_dir outputs/vicuna-lora
model_name_or_path: lmsys/vicuna-13b-v1.5
prompt_format: vicuna
p: 11
split_by: pair
info_nats: 0
distinct_inputs: false
shots: 15
max_train_samples: 10000
max_eval_samples: 512
seed: 0

use_peft: true
lora_r: 16
lora_alpha: 32
lora_dropout: 0.05
lora_target_modules: [q_proj, k_proj, v_proj, o_proj, gate_proj, up_proj, down_proj]

num_train_epochs: 3
per_device_train_batch_size: 4
gradient_accumulation_steps: 4
learning_rate: 2e-4
lr_scheduler_type: cosine
warmup_steps: 0.03
bf16: true
activation_checkpointing: true

per_device_eval_batch_size: 4
logging_steps: 10
save_steps: 200
