# The quickstart on ten seeds. The comparisons were fixed beforehand: unseen accuracy at 3.912 nats against 0 nats, and
# with an exact description against 3.912 nats, at one example and at seven, with 95% intervals that are paired by seed.
#   taskdesc sweep --config recipes/findings/curve.yaml --output_dir outputs/curve
extends: ../quickstart.yaml
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
