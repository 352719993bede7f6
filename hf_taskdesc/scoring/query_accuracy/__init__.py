"""Hold the metric `query_accuracy` in a folder of its own name, which is what `evaluate.load` expects."""

from pathlib import Path


def metric_path() -> str:
    """Return the folder to pass to `evaluate.load`."""
    return str(Path(__file__).parent)
