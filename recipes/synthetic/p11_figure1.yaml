# The paper's Figure 1 on a CPU: p11.yaml at six levels. It is what `make reproduce` runs.
#   taskdesc sweep --config recipes/synthetic/p11_figure1.yaml --output_dir outputs/reproduce
extends: p11.yaml
eval_info_nats: [0, 0.713, 1.386, 3.219, 3.912, 4.605]
eval_controls: [wrong_description, uninformative_description, shuffled_labels]
grid:
  info_nats: [0, 0.713, 1.386, 3.219, 3.912, 4.605]  # windows of 10, 7, 5 and 2 values, then 1 × 2, then exact
seeds: [0]
