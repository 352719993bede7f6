# Description dropout, and one model trained on a mix of all levels.
#   taskdesc sweep --config recipes/findings/remedies.yaml --output_dir outputs/findings
extends: base.yaml
grid:
  - {info_nats: [0, 3.219, 4.605]}
  - {info_nats: [3.219, 4.605], description_dropout: 0.5}
  - {info_nats: 3.219, mix_info_nats: [[0, 0.211, 0.446, 0.713, 1.022, 1.386, 1.833, 2.408, 3.219, 4.605]]}
seeds: [0, 1, 2]
