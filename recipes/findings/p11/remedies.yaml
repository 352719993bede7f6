# Description dropout, and one model trained on a mix of levels.
#   taskdesc sweep --config recipes/findings/p11/remedies.yaml --output_dir outputs/findings-p11
extends: ../../synthetic/p11_figure1.yaml
grid:
  - {info_nats: [0, 3.912, 4.605]}
  - {info_nats: [3.912, 4.605], description_dropout: 0.5}
  - {info_nats: 3.912, mix_info_nats: [[0, 0.713, 1.386, 3.219, 3.912, 4.605]]}
seeds: [0, 1, 2]
