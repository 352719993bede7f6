"""The Trainer subclass, its optimiser and its checkpoints."""
