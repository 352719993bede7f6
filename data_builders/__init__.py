"""Tasks → episodes → Hugging Face Datasets. Imports neither torch nor hf_taskdesc."""
