"""Compare two runs on the queries that they share, for `taskdesc report A B`."""

from pathlib import Path

import pandas as pd

from data_builders.errors import TaskDescError
from data_builders.store.folder import OutputFolder
from data_builders.store.records import Record
from data_builders.user_files import own_data
from hf_taskdesc.pages import tables
from hf_taskdesc.pages.comparisons import comparison_section, for_the_terminal
from hf_taskdesc.pages.keys import level_name
from hf_taskdesc.pages.page import Page, provenance, publish, stored_warnings
from hf_taskdesc.pages.sections import Section, Table, count
from hf_taskdesc.results import listening
from hf_taskdesc.results.comparisons import Pair, as_table, compared
from hf_taskdesc.results.rows import at_most_shots, read_results
from hf_taskdesc.store import runs
from hf_taskdesc.store.columns import ACCURACY

_MOST_CHANGES = 100  # of each kind
_SAID = {"helps": "is better than", "hurts": "is worse than", "inconclusive": "does not clearly differ from"}


def compare_runs(baseline: Path, arm: Path, output: Path) -> Path:
    """Write the report on `arm` against `baseline`, each at its own level and most examples. Return the page's path."""
    (before, was), (after, now) = _asked(baseline), _asked(arm)
    if len(scorings := set(pd.concat([was, now])["scoring"].dropna())) > 1:
        raise TaskDescError(
            f"The runs were scored by {' and '.join(sorted(scorings))}. Score them alike, to compare them."
        )
    # A user's own rows are named after their file, which may be another one.
    keys = ["split", "query", "answer", *(() if (now["family"] == own_data.NAME).all() else ["task"])]
    before, after = (
        rows.assign(nth=rows.groupby(keys).cumcount()).set_index([*keys, "nth"]) for rows in (before, after)
    )
    shared = after.index.intersection(before.index, sort=False)
    before, after = (rows.loc[shared].reset_index().assign(id=range(len(shared))) for rows in (before, after))

    lines: list[Record] = []
    for split, first in after.groupby("split"):
        if len(first) > 1:
            second = before[before["split"] == split]
            sides = _as_results(first, now, str(arm)), _as_results(second, was, str(baseline))
            lines += compared("run", [Pair(str(arm), str(baseline), *sides)], ACCURACY)
    if not lines:
        raise TaskDescError(
            f"{baseline} and {arm} share too few queries. Score both on the same data with `taskdesc eval`."
        )
    heard = [listening.by_part(results.assign(seed=0)).get(listening.ALL) for results in (now, was)]
    if heard[0] is not None and heard[1] is not None:
        lines += compared("run", [Pair(str(arm), str(baseline), heard[0], heard[1])], ACCURACY)
    table, line = as_table(lines), lines[0]
    answer = (
        f"{arm} {_SAID[line['verdict']]} {baseline}: it scores {line['score']:.2f} against "
        f"{line['baseline_score']:.2f}, on the {line['n']:,} queries of '{line['split']}' that they share."
    )
    for each in lines[-1:] if lines[-1].get("split") == listening.LISTENING else ():
        answer += f" In the listening check it {_SAID[each['verdict']]} that one: it passes {each['score']:.2f} "
        answer += f"against {each['baseline_score']:.2f}."
    if (told := _how_asked(after)) != (earlier := _how_asked(before)):
        answer += f" They were asked in different ways: {arm} with {told}, and {baseline} with {earlier}."
    changes = tables.changed_queries(after[after["split"] == line["split"]], before)
    shown = tables.some_changes(changes, _MOST_CHANGES)
    listed = [Table("changed_queries", f"{len(shown)} of {count(len(changes), 'change')}", shown)] if len(shown) else []
    sections = [
        *comparison_section(table, ACCURACY),
        *([Section("Queries that changed", tables=listed)] if listed else []),
    ]
    caveat = "This compares two models, and not two recipes. Training with another seed may give another answer."
    page = Page(
        "Two runs", sections, [caveat, *stored_warnings([baseline, arm])], provenance([baseline, arm]), table, answer
    )
    OutputFolder(output, "report").stored()  # refuses a folder that holds other work
    return publish(output, page, [*for_the_terminal(table, ACCURACY), answer, ""])


def _asked(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a run's scored predictions at its own level with the most examples, and its results."""
    if OutputFolder.at(folder).kind != "run" or not runs.is_finished(folder):
        raise TaskDescError(
            f"{folder} is no finished run. Give the output_dir of `taskdesc train` or `eval`, or a sweep's cell."
        )
    rows = runs.read_predictions(folder)
    rows = at_most_shots(rows[rows["probe"].isna()]).dropna(subset="score")
    return rows.assign(answer=rows["answers"].str[0], draw=0), read_results(folder / runs.RESULTS, ())


def _how_asked(predictions: pd.DataFrame) -> str:
    first = predictions.iloc[0]
    return f"{count(first['shots'], 'example')} at the level '{level_name(first['condition'])}'"


def _as_results(predictions: pd.DataFrame, results: pd.DataFrame, study: str) -> pd.DataFrame:
    scores = predictions["score"]
    row = {**predictions[["split", "shots", "condition"]].iloc[0], **results[["model", "dataset"]].iloc[0]}
    row |= {"study": study, "seed": 0, ACCURACY: scores.mean()}
    return pd.DataFrame([row | {"queries_hash": "shared", "scores": scores.tolist()}])
