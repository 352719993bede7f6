# The phase diagram on five seeds, with a row of 64 urns that is held out when the threshold is fitted.
#   taskdesc sweep --config recipes/findings/urns.yaml --output_dir outputs/urns
extends: ../urns/phase_diagram.yaml
task_options.tasks: [8, 32, 64, 128, 512, fresh]
seeds: [0, 1, 2, 3, 4]
