# Both ends of the curve and its strongest partial level, on five seeds.
#   taskdesc sweep --config recipes/findings/p11/ends.yaml --output_dir outputs/findings-p11
extends: ../../synthetic/p11_figure1.yaml
grid:
  info_nats: [0, 3.912, 4.605]
seeds: [0, 1, 2, 3, 4]
