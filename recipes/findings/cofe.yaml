# The dip on CoFE over three seeds, and whether description dropout removes it.
#   taskdesc sweep --config recipes/findings/cofe.yaml --output_dir outputs/cofe_dip
extends: ../cofe/figure5b_gpt2.yaml
bf16: true
eval_splits: [test, test_seen]
task_prediction: false
eval_conditions: [none]  # each model is also tested with its description withheld
grid:
  - {condition: [none, partial, full]}
  - {condition: partial, description_dropout: 0.5}
seeds: [0, 1, 2]
