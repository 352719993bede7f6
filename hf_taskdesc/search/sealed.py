"""Run a search's one test: its challenger against the baseline, on queries that took no part in choosing it."""

import pandas as pd

from hf_taskdesc.results.evaluation import Answerer, EpisodeSet, Evaluation
from hf_taskdesc.results.predictions import count_warnings, reply_counts
from hf_taskdesc.search.budget import EXTRA_CALLS, MORE_CALLS
from hf_taskdesc.statistics.paired import Paired, Replies, Sides
from hf_taskdesc.user_data import NamedText, Questions, from_stored

_CALLS_AT_ONCE = 32  # for each side, so that both have come equally far if the calls run out
_HARDLY_ANY = 0.05


def ask_sealed(
    questions: Questions, challenger: NamedText, baseline: NamedText, model: Answerer, evaluation: Evaluation
) -> pd.DataFrame:
    """Ask both sides the sealed queries, and return the predictions for the calls that both were granted."""
    tables, sides = [], {"challenger": challenger, "baseline": baseline}
    for start in range(0, len(questions.schedule), _CALLS_AT_ONCE):
        calls = range(len(questions.schedule))[start : start + _CALLS_AT_ONCE]
        asked = [(call, side, text) for call in calls for side, text in sides.items()]
        episodes = [questions.episode(call, text["name"], from_stored(text)) for call, _, text in asked]
        draws = [int(questions.schedule.draws[call]) for call, _, _ in asked]
        place = {"split": "test", "shots": questions.shots, "draw": draws}
        table = evaluation.ask(model, EpisodeSet(episodes, [("sealed", side, call) for call, side, _ in asked], place))
        is_incomplete = table["was_withheld"].groupby(table.index // len(sides)).transform("any")
        tables.append(table[~is_incomplete])
    return pd.concat(tables, ignore_index=True)


def outcome_of(
    predictions: pd.DataFrame, challenger: NamedText, baseline: NamedText, planned_calls: int
) -> dict[str, object]:
    """Return the test's part of `search.json`. The test is an audit's comparison, with nothing to correct for."""
    sides = _compared(predictions, challenger, baseline)
    warnings = [f"In the test, {each}" for each in count_warnings(reply_counts(predictions), len(predictions))]
    if len(failed := predictions["condition"][predictions["status"] == "failed"]):
        sides = _covering(sides, _compared(predictions.fillna({"score": 0}), challenger, baseline))
        warnings.append(
            f"Of the failed requests, {(failed == challenger['name']).sum():,} had the challenger's text. Failures "
            "may hide wrong replies, so the interval also covers the one in which they all count as wrong."
        )
    if len(predictions) < planned_calls:
        warnings.append(
            f"The test got {len(predictions):,} of its {planned_calls:,} replies. {EXTRA_CALLS} {MORE_CALLS}"
        )
    if predictions["score"].mean() < _HARDLY_ANY:
        warnings.append(
            "Hardly any reply was right on either side. Read some in predictions.parquet. If they are wordy, try "
            "--scoring contains, or more shots."
        )
    return {
        "description": (challenger if sides["verdict"] == "helps" else baseline)["text"],
        "verdict": sides["verdict"],
        "difference": sides["difference"],
        "ci_low": sides["ci_low"],
        "ci_high": sides["ci_high"],
        "p_value": sides["p_adjusted"],
        "accuracy": sides["accuracy"],
        "baseline_accuracy": sides["baseline_accuracy"],
        "n": sides["n"],
        "warnings": warnings,
    }


def _compared(predictions: pd.DataFrame, challenger: NamedText, baseline: NamedText) -> Sides:
    new, old = (Replies.of(predictions[predictions["condition"] == text["name"]]) for text in (challenger, baseline))
    return Paired.of(new, old).sides(baseline["name"])


def _covering(sides: Sides, other: Sides) -> Sides:
    """Widen a comparison to cover another, with a verdict only where both give it."""
    have_one_sign = (sides["difference"] or 0) * (other["difference"] or 0) > 0
    return {
        **sides,
        "ci_low": min(sides["ci_low"], other["ci_low"]),
        "ci_high": max(sides["ci_high"], other["ci_high"]),
        "p_adjusted": max(sides["p_adjusted"], other["p_adjusted"]) if have_one_sign else 1.0,
        "verdict": sides["verdict"] if sides["verdict"] == other["verdict"] else "inconclusive",
    }
