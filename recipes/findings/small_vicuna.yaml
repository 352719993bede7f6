# Table 4's second row at a size for a CPU: Vicuna's recipe on SmolLM2-135M, at p = 5.
#   accelerate launch --num_processes 1 -m hf_taskdesc.train \
#     --config recipes/findings/small_vicuna.yaml --info_nats 0.575 --output_dir outputs/small_vicuna/0.575
# Fixed beforehand: 0.575 and 2.773 nats against 0, and each model against the untuned one, on unseen tasks. Most
# queries repeat an example, so each comparison is also made on those that do not.
extends: ../vicuna/lora.yaml
model_name_or_path: HuggingFaceTB/SmolLM2-135M
p: 5
eval_splits: [test]
seed: 10

lora_dropout: 0
activation_checkpointing: false
gradient_accumulation_steps: 1
learning_rate: 1e-3
max_steps: 400
per_device_eval_batch_size: 16
save_steps: 100
