"""Does a task description help or hurt in-context learning?

The names in `__all__` are the public API. They load on first use, so that the command line starts at once.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "QueryAccuracy": "hf_taskdesc.evaluation.query_accuracy.query_accuracy",
    "TaskDescConfig": "hf_taskdesc.training.config",
    "TaskDescError": "data_builders.errors",
    "TaskDescTrainer": "hf_taskdesc.training.trainer",
    "build_cofe": "data_builders.build",
    "build_pairs": "hf_taskdesc.studies.build",
    "build_spelling": "data_builders.build",
    "build_synthetic": "data_builders.build",
    "merge_adapter": "hf_taskdesc.studies.merge",
    "metric_path": "hf_taskdesc.evaluation.query_accuracy",
    "run_attention": "hf_taskdesc.studies.attention",
    "run_audit": "hf_taskdesc.studies.audit",
    "run_eval": "hf_taskdesc.studies.single",
    "run_sweep": "hf_taskdesc.studies.sweep",
    "run_train": "hf_taskdesc.studies.single",
    "write_report": "hf_taskdesc.studies.report",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
