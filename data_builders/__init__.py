"""Turn tasks into episodes, and episodes into Hugging Face datasets. Neither torch nor hf_taskdesc is imported."""
