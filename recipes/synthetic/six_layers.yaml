# Section 5.5: 6 layers, an exact description and 32 examples.
#   taskdesc sweep --config recipes/synthetic/six_layers.yaml --output_dir outputs/six_layers
extends: paper.yaml
n_layer: 6
info_nats: 4.605
shots: 32
seeds: [0, 1, 2]
