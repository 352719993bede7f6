# Does a description in training help on unseen tasks? An adapter for each level, beside the untuned model.
# Add `--task_prediction false true` to try that too.
#   taskdesc sweep --config recipes/instructions/tuning.yaml --output_dir outputs/tuning
extends: lora.yaml
grid:
  - {condition: [none, vague, partial, full], do_train: [true, false]}
  - {condition: partial, description_dropout: 0.5}
seeds: [0, 1, 2]
