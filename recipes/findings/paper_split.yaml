# The quickstart's decoder on the paper's split, at two levels in the paper's range of harm and at the quickstart's. The
# comparisons were fixed beforehand: each level against 0 nats with 15 examples, on all unseen tasks and on the clean ones.
#   taskdesc sweep --config recipes/findings/paper_split.yaml --output_dir outputs/paper_split
extends: ../synthetic/p11_figure1.yaml
grid:
  info_nats: [0, 0.211, 0.713, 3.912, 4.605]
seeds: [10, 11, 12, 13, 14]
