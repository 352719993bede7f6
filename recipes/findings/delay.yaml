# Does a weak description only delay learning? A weak skew that never ends, so that a model leaves chance when it can.
#   taskdesc sweep --config recipes/findings/delay.yaml --output_dir outputs/delay
# Fixed beforehand, for each arm against 0 nats: the step at which the accuracy on seen tasks first reaches 0.25, which
# `python benchmarks/delay.py outputs/delay` finds, and the accuracy at the last step. A delay that comes from the
# information predicts later steps at higher levels, and none under the control.
extends: ../synthetic/p11.yaml
eval_shots: null
eval_splits: [test_seen]
max_eval_samples: 512
input_skew_until: null

per_device_train_batch_size: 48
muon_learning_rate: 0.01
muon_weight_decay: 0.1
weight_decay: 0
lr_scheduler_type: constant_with_warmup
lr_scheduler_kwargs: {}
eval_steps: 50
save_strategy: "no"

grid:
  - {input_skew: 1.0, max_steps: 800, info_nats: [0, 0.211, 0.713, 1.833]}
  - {input_skew: 1.0, max_steps: 800, info_nats: 1.833, control: uninformative_description}
  - {input_skew: 0.7, max_steps: 1600, info_nats: [0, 0.211, 0.713, 1.833]}
  - {input_skew: 0.7, max_steps: 1600, info_nats: 1.833, control: uninformative_description}
seeds: [10, 11, 12, 13, 14, 15, 16, 17, 18, 19]
