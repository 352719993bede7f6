# The quickstart's two ends without the skew, and without weight decay. Compare them with curve.yaml's first three seeds.
#   taskdesc sweep --config recipes/findings/ablations.yaml --output_dir outputs/ablations
extends: ../quickstart.yaml
grid:
  - {input_skew: 0}
  - {muon_weight_decay: 0, weight_decay: 0}
info_nats: [0, 4.605]
seeds: [0, 1, 2]
