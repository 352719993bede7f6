# paper.yaml with mixed precision, a compiled model and a fused optimiser. Its speed has not been measured.
#   taskdesc train --config recipes/synthetic/paper_fast.yaml --output_dir outputs/paper-fast
extends: paper.yaml
bf16: true
tf32: true
torch_compile: true
torch_compile_mode: reduce-overhead
optim: adamw_torch_fused
