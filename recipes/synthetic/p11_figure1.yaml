# The paper's Figure 1 on a CPU: the quickstart's decoder at eight levels. `make reproduce` runs this.
#   taskdesc sweep --config recipes/synthetic/p11_figure1.yaml --output_dir outputs/reproduce
extends: ../quickstart.yaml
grid:
  info_nats: [0, 0.713, 1.386, 2.408, 3.219, 3.912, 4.317, 4.605]
