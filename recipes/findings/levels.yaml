# A model for each width of window, from 10 down to 1. The recipes beside it can share its folder.
#   taskdesc sweep --config recipes/findings/levels.yaml --output_dir outputs/findings
extends: base.yaml
grid:
  info_nats: [0, 0.211, 0.446, 0.713, 1.022, 1.386, 1.833, 2.408, 3.219, 4.605]
seeds: [0, 1, 2]
