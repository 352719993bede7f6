# Look-back heads on the previous two tokens, and no induction start. Too short to learn at 0 nats.
#   taskdesc sweep --config recipes/findings/p11/previous.yaml --output_dir outputs/findings-previous
extends: ../../synthetic/p11.yaml
shots: 15
eval_shots: [0, 1, 3, 7, 15]
repeats_in_training: false
look_back_at: previous
init: fan_in
position_init: slots

max_steps: 2500
per_device_train_batch_size: 96
muon_learning_rate: 0.007
muon_weight_decay: 0.1
learning_rate: 0.005
weight_decay: 0.0
lr_scheduler_kwargs: {num_decay_steps: 750, decay_type: linear}

grid:
  info_nats: [3.219, 4.605]
seeds: [0, 1, 2, 3, 4]
