"""The metric has a folder of its own name, which is what `evaluate.load` expects."""

from pathlib import Path


def metric_path() -> str:
    """The folder to pass to `evaluate.load`."""
    return str(Path(__file__).parent)
