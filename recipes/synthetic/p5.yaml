# The dip in a few minutes on two CPU cores: four 2 × 64 decoders with look-back heads. It is what `make quickstart` runs.
#   taskdesc sweep --config recipes/synthetic/p5.yaml --output_dir outputs/quickstart
extends: p11.yaml
p: 5
shots: 7
eval_shots: [0, 1, 3, 7]

n_layer: 2
n_inner: 128

max_steps: 1500
per_device_train_batch_size: 64
bf16: false
muon_learning_rate: 0.01
lr_scheduler_kwargs: {num_decay_steps: 450, decay_type: linear}
eval_steps: 250
logging_steps: 50

grid:
  info_nats: [0, 0.575, 1.386, 2.773]  # windows of 4, 3 and 2 values, then exact
seeds: [0]
