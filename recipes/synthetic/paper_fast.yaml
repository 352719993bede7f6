# paper.yaml with mixed precision, a compiled model and a fused optimiser. docs/performance.md has the speed.
#   taskdesc train --config recipes/synthetic/paper_fast.yaml --output_dir outputs/paper-fast
extends: paper.yaml
bf16: true
tf32: true
torch_compile: true
torch_compile_mode: reduce-overhead
optim: adamw_torch_fused
