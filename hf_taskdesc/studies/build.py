"""`taskdesc build pairs`, with the checks on scoring that the builders, which stand alone, cannot make."""

from functools import wraps
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from data_builders import build
from data_builders.terminal import notice
from data_builders.user_files.descriptions import BASELINE
from hf_taskdesc.evaluation.labels import warnings_by_task


@wraps(build.build_pairs)
def build_pairs(*args: Any, **kwargs: Any) -> Path:
    folder = build.build_pairs(*args, **kwargs)
    files = [str(file) for file in sorted((folder / BASELINE).glob("*.parquet"))]
    for warning in warnings_by_task(pq.read_table(files, columns=["task", "scoring", "query", "answers"]).to_pylist()):
        notice(warning)
    return folder
