"""Does a task description help or hurt in-context learning?

The names in `__all__` are the public API. They load on first use, so that the command line starts at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_HOMES = {
    "Chart": "hf_taskdesc.reporting.sections",
    "Design": "data_builders.levels",
    "Episode": "data_builders.episodes",
    "Level": "data_builders.levels",
    "Prediction": "hf_taskdesc.scoring.prediction",
    "Predictor": "hf_taskdesc.predictors.base",
    "QueryAccuracy": "hf_taskdesc.scoring.query_accuracy.query_accuracy",
    "Score": "data_builders.marking",
    "Scorer": "data_builders.marking",
    "Section": "hf_taskdesc.reporting.sections",
    "Table": "hf_taskdesc.reporting.sections",
    "TaskDescConfig": "hf_taskdesc.training.config",
    "TaskDescError": "data_builders.errors",
    "TaskDescTrainer": "hf_taskdesc.training.trainer",
    "TaskFamily": "data_builders.family",
    "WordEncoding": "hf_taskdesc.prompts.words",
    "build_cofe": "data_builders.build",
    "build_family": "hf_taskdesc.studies.build",
    "build_instructions": "data_builders.instructions.build",
    "build_pairs": "hf_taskdesc.studies.build",
    "build_spelling": "data_builders.build",
    "build_synthetic": "data_builders.synthetic.build",
    "merge_adapter": "hf_taskdesc.studies.merge",
    "metric_path": "hf_taskdesc.scoring.query_accuracy",
    "run_attention": "hf_taskdesc.studies.attention",
    "run_audit": "hf_taskdesc.studies.audit.command",
    "run_eval": "hf_taskdesc.studies.run.command",
    "run_search": "hf_taskdesc.studies.search.command",
    "run_sweep": "hf_taskdesc.studies.sweep.command",
    "run_train": "hf_taskdesc.studies.run.command",
    "write_report": "hf_taskdesc.studies.report",
}

if TYPE_CHECKING:  # the same names, for a type checker. A test keeps the two alike.
    from data_builders.build import build_cofe as build_cofe
    from data_builders.build import build_spelling as build_spelling
    from data_builders.episodes import Episode as Episode
    from data_builders.errors import TaskDescError as TaskDescError
    from data_builders.family import TaskFamily as TaskFamily
    from data_builders.instructions.build import build_instructions as build_instructions
    from data_builders.levels import Design as Design
    from data_builders.levels import Level as Level
    from data_builders.marking import Score as Score
    from data_builders.marking import Scorer as Scorer
    from data_builders.synthetic.build import build_synthetic as build_synthetic
    from hf_taskdesc.predictors.base import Predictor as Predictor
    from hf_taskdesc.prompts.words import WordEncoding as WordEncoding
    from hf_taskdesc.reporting.sections import Chart as Chart
    from hf_taskdesc.reporting.sections import Section as Section
    from hf_taskdesc.reporting.sections import Table as Table
    from hf_taskdesc.scoring.prediction import Prediction as Prediction
    from hf_taskdesc.scoring.query_accuracy import metric_path as metric_path
    from hf_taskdesc.scoring.query_accuracy.query_accuracy import QueryAccuracy as QueryAccuracy
    from hf_taskdesc.studies.attention import run_attention as run_attention
    from hf_taskdesc.studies.audit.command import run_audit as run_audit
    from hf_taskdesc.studies.build import build_family as build_family
    from hf_taskdesc.studies.build import build_pairs as build_pairs
    from hf_taskdesc.studies.merge import merge_adapter as merge_adapter
    from hf_taskdesc.studies.report import write_report as write_report
    from hf_taskdesc.studies.run.command import run_eval as run_eval
    from hf_taskdesc.studies.run.command import run_train as run_train
    from hf_taskdesc.studies.search.command import run_search as run_search
    from hf_taskdesc.studies.sweep.command import run_sweep as run_sweep
    from hf_taskdesc.training.config import TaskDescConfig as TaskDescConfig
    from hf_taskdesc.training.trainer import TaskDescTrainer as TaskDescTrainer
else:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__
