# The paper's Figure 1 on a CPU: the quickstart's decoder on the paper's split, which leaks. `make reproduce` runs this.
#   taskdesc sweep --config recipes/synthetic/p11_figure1.yaml --output_dir outputs/reproduce
extends: ../quickstart.yaml
split_by: pair
grid:  # a list, to replace the quickstart's
  - {info_nats: [0, 0.211, 0.713, 1.833, 3.219, 3.912, 4.317, 4.605]}
