# One run with the paper's settings (its Appendix A), for one GPU. The sweeps beside this file extend it.
#   accelerate launch --config_file accelerate_configs/one_gpu.yaml -m hf_taskdesc.train \
#     --config recipes/synthetic/paper.yaml --output_dir outputs/paper
p: 11
info_nats: 0
shots: 15
distinct_inputs: false
split_by: pair
max_eval_samples: 4096
seed: 0

n_layer: 24
n_embd: 256
n_head: 8
init: gpt2

max_steps: 200000
per_device_train_batch_size: 128  # the whole batch: divide it by the number of ranks
optim: adamw_torch  # Adam, since there is no weight decay
learning_rate: 1e-4
lr_scheduler_type: constant

# The paper does not mention these.
dropout: 0.0
weight_decay: 0.0
max_grad_norm: 0.0

per_device_eval_batch_size: 256
eval_strategy: steps
eval_steps: 2000
logging_steps: 200
save_steps: 5000
