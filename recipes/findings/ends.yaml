# Does p11.yaml learn both ends? It should score 0.80 or more on clean unseen tasks at both, on nine seeds of ten.
#   taskdesc sweep --config recipes/findings/ends.yaml --output_dir outputs/ends
extends: ../synthetic/p11.yaml
grid:
  seed: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
  info_nats: [0, 4.605]
