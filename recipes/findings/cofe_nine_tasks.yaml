# cofe.yaml's dip with nine training tasks in place of four, so that three of them share each partial description.
#   taskdesc sweep --config recipes/findings/cofe_nine_tasks.yaml --output_dir outputs/cofe_nine_tasks
# To read a local copy of CoFE, add `--task_options.source DIR`.
extends: ../cofe/figure5b_gpt2.yaml
task_family: nine_tasks.py:NineTasks
bf16: true
task_prediction: false
max_eval_samples: 300  # 100 of each unseen task, as in cofe.yaml
condition: [none, partial]
seeds: [0, 1, 2]
