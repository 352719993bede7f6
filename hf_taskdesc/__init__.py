"""Find out whether a task description helps or hurts in-context learning.

The names in `__all__` are the public API. They load on first use, so that the command line starts at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_HOMES = {
    "Chart": "hf_taskdesc.pages.sections",
    "Design": "data_builders.family",
    "Episode": "data_builders.episodes",
    "Level": "data_builders.family",
    "Prediction": "hf_taskdesc.scoring.prediction",
    "Predictor": "hf_taskdesc.predictors.predictor",
    "QueryAccuracy": "hf_taskdesc.scoring.query_accuracy.query_accuracy",
    "Score": "data_builders.episodes",
    "Scorer": "data_builders.episodes",
    "Section": "hf_taskdesc.pages.sections",
    "Table": "hf_taskdesc.pages.sections",
    "TaskDescConfig": "hf_taskdesc.training.config",
    "TaskDescError": "data_builders.errors",
    "TaskDescTrainer": "hf_taskdesc.training.trainer",
    "TaskFamily": "data_builders.family",
    "WordEncoding": "hf_taskdesc.prompts.words",
    "build_cofe": "hf_taskdesc.build",
    "build_family": "hf_taskdesc.build",
    "build_instructions": "hf_taskdesc.build",
    "build_pairs": "hf_taskdesc.build",
    "build_spelling": "hf_taskdesc.build",
    "build_synthetic": "hf_taskdesc.build",
    "load_run": "hf_taskdesc.run.stored",
    "merge_adapter": "hf_taskdesc.merge",
    "metric_path": "hf_taskdesc.scoring.query_accuracy",
    "render_prompt": "hf_taskdesc.models.render",
    "run_attention": "hf_taskdesc.attention",
    "run_audit": "hf_taskdesc.audit.command",
    "run_eval": "hf_taskdesc.run.command",
    "run_predict": "hf_taskdesc.predict",
    "run_search": "hf_taskdesc.search.command",
    "run_sweep": "hf_taskdesc.sweep.command",
    "run_train": "hf_taskdesc.run.command",
    "write_report": "hf_taskdesc.report",
}

if TYPE_CHECKING:  # the same names, for a type checker. A test keeps the two alike.
    from data_builders.episodes import Episode as Episode
    from data_builders.episodes import Score as Score
    from data_builders.episodes import Scorer as Scorer
    from data_builders.errors import TaskDescError as TaskDescError
    from data_builders.family import Design as Design
    from data_builders.family import Level as Level
    from data_builders.family import TaskFamily as TaskFamily
    from hf_taskdesc.attention import run_attention as run_attention
    from hf_taskdesc.audit.command import run_audit as run_audit
    from hf_taskdesc.build import build_cofe as build_cofe
    from hf_taskdesc.build import build_family as build_family
    from hf_taskdesc.build import build_instructions as build_instructions
    from hf_taskdesc.build import build_pairs as build_pairs
    from hf_taskdesc.build import build_spelling as build_spelling
    from hf_taskdesc.build import build_synthetic as build_synthetic
    from hf_taskdesc.merge import merge_adapter as merge_adapter
    from hf_taskdesc.models.render import render_prompt as render_prompt
    from hf_taskdesc.pages.sections import Chart as Chart
    from hf_taskdesc.pages.sections import Section as Section
    from hf_taskdesc.pages.sections import Table as Table
    from hf_taskdesc.predict import run_predict as run_predict
    from hf_taskdesc.predictors.predictor import Predictor as Predictor
    from hf_taskdesc.prompts.words import WordEncoding as WordEncoding
    from hf_taskdesc.report import write_report as write_report
    from hf_taskdesc.run.command import run_eval as run_eval
    from hf_taskdesc.run.command import run_train as run_train
    from hf_taskdesc.run.stored import load_run as load_run
    from hf_taskdesc.scoring.prediction import Prediction as Prediction
    from hf_taskdesc.scoring.query_accuracy import metric_path as metric_path
    from hf_taskdesc.scoring.query_accuracy.query_accuracy import QueryAccuracy as QueryAccuracy
    from hf_taskdesc.search.command import run_search as run_search
    from hf_taskdesc.sweep.command import run_sweep as run_sweep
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
