# A small decoder for each of the family's three levels. A few minutes on two CPU cores.
#   taskdesc sweep --config examples/boolean_functions.yaml --output_dir outputs/boolean --workers 2
task_family: boolean_functions.py:Majority
shots: 12
eval_shots: [0, 4, 12]
max_eval_samples: 500
task_prediction: true  # without it, 1,000 steps are too few to learn from examples
task_loss_weight: 1

n_layer: 2
n_embd: 64
n_head: 4
n_inner: 128
init: fan_in

max_steps: 1000
per_device_train_batch_size: 64
optim: muon
muon_learning_rate: 0.015
muon_weight_decay: 0.2
learning_rate: 1e-2
adam_beta2: 0.98
warmup_steps: 50

per_device_eval_batch_size: 256
eval_strategy: steps
eval_steps: 200

grid:
  condition: [none, one_bit, all_bits]
