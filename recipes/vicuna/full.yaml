# All of Vicuna's weights, on four GPUs with 80 GB each, under fsdp2.yaml or deepspeed_zero3.yaml.
#   accelerate launch --config_file accelerate_configs/fsdp2.yaml -m hf_taskdesc.train \
#     --config recipes/vicuna/full.yaml --output_dir outputs/vicuna-full
extends: lora_4_gpus.yaml
use_peft: false
learning_rate: 2e-5
save_steps: 500
