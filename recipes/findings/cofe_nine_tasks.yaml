# Do more tasks remove CoFE's dip? Nine training tasks, each with the steps that one of cofe.yaml's four gets.
#   taskdesc sweep --config recipes/findings/cofe_nine_tasks.yaml --output_dir outputs/cofe_nine_tasks
# To read a local copy of CoFE, add `--task_options.source DIR`.
# Fixed beforehand: `partial` against `none` on the tasks that both recipes leave unseen, and the difference between
# the two dips, as benchmarks/cofe_dip.py finds them. If too few steps hid the dip, it is back here.
extends: ../cofe/figure5b_gpt2.yaml
task_family: nine_tasks.py:NineTasks
bf16: true
task_prediction: false
max_steps: 1350
lr_scheduler_kwargs: {num_decay_steps: 338}
eval_splits: [test, test_seen]
max_eval_samples: 300  # 100 of each unseen task, as in cofe.yaml
condition: [none, partial]
seeds: [0, 1, 2]
