# Do more urns remove the harm, or only leave fewer steps for each? 512 urns, each with the steps that one of 64 gets.
#   taskdesc sweep --config recipes/findings/urns_matched.yaml --output_dir outputs/urns_matched
# Fixed beforehand: the log-loss on unseen urns at each level, against 0 nats. If the tasks' number is the cause, no
# level is worse. If memorising is, the harm is back by 5.545 nats, where two urns fit a description.
extends: ../urns/urns.yaml
eval_shots: null
task_options: {tasks: 512}
max_steps: 8000
grid:
  info_nats: [0, 2.773, 4.159, 5.545, 8.318]
seeds: [10, 11, 12, 13, 14]
