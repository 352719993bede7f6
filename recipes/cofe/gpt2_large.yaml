# GPT-2 Large, fine-tuned on CoFE's four training tasks with the paper's settings. For one GPU.
#   taskdesc train --config recipes/cofe/gpt2_large.yaml --output_dir outputs/cofe
model_name_or_path: openai-community/gpt2-large
task_family: cofe
condition: full
shots: 10
encoding: text  # or `paper`, for its token ids
max_eval_samples: 4096  # all of them
seed: 0

per_device_train_batch_size: 4
optim: adamw_torch_fused  # Adam, since there is no weight decay
learning_rate: 1e-4
lr_scheduler_type: constant

# The paper does not mention these.
num_train_epochs: 3
weight_decay: 0.0
max_grad_norm: 0.0

per_device_eval_batch_size: 16
logging_steps: 20
save_steps: 500
