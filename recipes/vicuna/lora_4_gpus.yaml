# lora.yaml's batch of 16 on four GPUs. ddp.yaml and multi_node.yaml keep the whole model on each, and
# fsdp2.yaml and deepspeed_zero3.yaml share it out. With ddp.yaml, `--load_in_4bit` makes this QLoRA.
#   accelerate launch --config_file accelerate_configs/ddp.yaml -m hf_taskdesc.train \
#     --config recipes/vicuna/lora_4_gpus.yaml --output_dir outputs/vicuna-lora
extends: lora.yaml
gradient_accumulation_steps: 1
ddp_find_unused_parameters: false
