# One run of the study in docs/findings.md: the paper's p = 11 and 15 examples, in about two minutes on one CPU core.
#   taskdesc train --config recipes/findings/base.yaml --output_dir outputs/p11
extends: ../synthetic/small.yaml
p: 11
shots: 15
eval_shots: [0, 1, 3, 15]
max_eval_samples: 512
activation_function: gelu
max_steps: 1500
per_device_train_batch_size: 48
eval_strategy: "no"
logging_steps: 250
save_steps: 500

eval_info_nats: [0, 0.713, 1.386, 2.408, 3.219, 4.605]
eval_controls: [wrong_description, uninformative_description, shuffled_labels]
