# The same with 4-bit weights, for a GPU with 16 GB. It needs bitsandbytes.
#   accelerate launch --config_file accelerate_configs/one_gpu.yaml -m hf_taskdesc.train \
#     --config recipes/vicuna/qlora.yaml --output_dir outputs/vicuna-qlora
extends: lora.yaml
load_in_4bit: true
optim: paged_adamw_8bit
