# The quickstart on ten seeds, and an exact description without dropout. The comparisons were fixed beforehand, on unseen
# tasks with 15 examples: each arm against 0 nats, and dropout against none at each level. So was the test of the
# baseline: it solves sums and differences if it scores 0.9 on them, where the shortcut scores about 0.8.
#   taskdesc sweep --config recipes/findings/no_leak.yaml --output_dir outputs/no_leak
extends: ../quickstart.yaml
grid:
  - {info_nats: [0, 3.912, 4.605]}
  - {info_nats: [3.912, 4.605], description_dropout: 0.5}
seeds: [10, 11, 12, 13, 14, 15, 16, 17, 18, 19]
