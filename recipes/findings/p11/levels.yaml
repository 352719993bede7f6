# A model for each of eight levels. The recipes beside it can share its folder.
#   taskdesc sweep --config recipes/findings/p11/levels.yaml --output_dir outputs/findings-p11
extends: ../../synthetic/p11_figure1.yaml
grid:
  info_nats: [0, 0.211, 0.713, 1.386, 2.408, 3.219, 3.912, 4.605]
seeds: [0, 1, 2]
