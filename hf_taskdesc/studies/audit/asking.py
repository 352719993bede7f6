"""Following an audit's plan, look by look."""

import gc
from itertools import groupby

import pandas as pd

from hf_taskdesc.analysis.audit.arms import Arm, Replies
from hf_taskdesc.analysis.audit.verdicts import Judge
from hf_taskdesc.predictors.choose import CheckedPredictor
from hf_taskdesc.studies.audit.plan import Plan
from hf_taskdesc.studies.evaluate import Evaluation


def ask(plan: Plan, predictors: dict[str, CheckedPredictor], judge: Judge, evaluation: Evaluation) -> pd.DataFrame:
    """All predictions. A model is taken out of `predictors` once it is done with, which frees its memory."""
    tables: dict[Arm, pd.DataFrame] = {}
    waiting, look = plan.arms, 0

    def made(arm: Arm) -> int:
        return len(tables[arm]) if arm in tables else 0

    def left(arm: Arm) -> int:
        return len(plan.schedules[arm.shots]) - made(arm)

    while waiting:
        for model, arms in groupby(waiting, key=lambda arm: arm.model):
            for arm in arms:
                calls = slice(made(arm), plan.schedules[arm.shots].looks[look])
                table = evaluation.ask(predictors[model], plan.cell(arm, calls))
                tables[arm] = pd.concat([tables[arm], table]) if arm in tables else table
            if not any(left(arm) for arm in waiting if arm.model == model):
                del predictors[model]
                gc.collect()
        waiting, look = [arm for arm in waiting if left(arm)], look + 1
        if waiting:
            unsettled = judge.unsettled({arm: Replies.of(table) for arm, table in tables.items()})
            waiting = [arm for arm in waiting if arm in unsettled]
            evaluation.expect(sum(map(left, waiting)))
    return pd.concat(tables.values(), ignore_index=True)
