# 80 of the 100 pairs in training where there were 50, and the split by function.
#   taskdesc sweep --config recipes/findings/p11/diversity.yaml --output_dir outputs/findings-p11
extends: ../../synthetic/p11_figure1.yaml
grid:
  - {info_nats: [0, 3.912]}
  - {info_nats: 3.912, train_share: 0.8}
  - {info_nats: [0, 3.912], split_by: function}
seeds: [0, 1, 2]
