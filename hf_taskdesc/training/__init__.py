"""Train models on episodes, with a Trainer subclass, its optimiser and its checkpoints."""
