"""Build the general tables: means over seeds, and the queries that changed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from hf_taskdesc.pages.keys import key_of, title_of
from hf_taskdesc.pages.sections import Table, cut_short, filled_columns

_MOST_UNFOLDED = 30  # lines


def means(name: str, caption: str, rows: pd.DataFrame, keys: Sequence[str], columns: Mapping[str, str]) -> Table:
    """Tabulate some columns' means, under these titles, with a line for each combination of `keys`."""
    known = {column: title for column, title in columns.items() if column in rows}
    lines = [line | {title: _mean(part[key]) for key, title in known.items()} for line, part in _groups(rows, keys)]
    return _of_means(name, caption, rows, lines)


def grid(name: str, caption: str, rows: pd.DataFrame, keys: Sequence[str], across: str, value: str) -> Table:
    """Tabulate one column's means, with a line for each combination of `keys` and a column for each of `across`."""
    key, lines = key_of(rows, across), []
    for line, part in _groups(rows, keys):
        # In quotes, if a level is named as another column is.
        titles = {at: f"‘{label}’" if label in line else label for at, label in key.labels.items()}
        lines.append(line | {title: _mean(key.select(part, at)[value]) for at, title in titles.items()})
    return _of_means(name, caption, rows, lines)


def changed_queries(arm: pd.DataFrame, baseline: pd.DataFrame) -> pd.DataFrame:
    """Return the queries whose score, summed over their draws, differs between two sets of predictions.

    Those that broke come first, and within each kind the largest changes. A reply with no answer is shown as it came.
    """
    first, second = (
        rows.assign(reply=rows["prediction"].fillna(rows["raw"]).fillna("")).dropna(subset="score")
        for rows in (arm, baseline)
    )
    pairs = first.merge(second[["id", "draw", "score", "reply"]], on=["id", "draw"], suffixes=("", "_other"))
    gains = pairs["score"] - pairs["score_other"]
    pairs["net"] = gains.groupby(pairs["id"]).transform("sum").round(6)
    typical = pairs[gains * pairs["net"] > 0].drop_duplicates("id")
    return pd.DataFrame(
        {
            "Change": typical["net"].map(lambda net: "fixed" if net > 0 else "broke"),
            "Draws": pd.to_numeric(typical["net"].abs(), downcast="integer"),  # the net change in the sum of its scores
            "Query": typical["query"].mask(typical["query"] == "", typical["description"]),
            "Answer": typical["answers"].map(" / ".join),
            "Reply": typical["reply"],
            "Other reply": typical["reply_other"],
        }
    ).sort_values(["Change", "Draws"], ascending=[True, False])


def some_changes(changes: pd.DataFrame, most: int) -> pd.DataFrame:
    """Return up to `most` of each kind of `changed_queries`, cut short for a page."""
    shown = changes.groupby("Change").head(most).drop(columns="Draws").map(lambda text: cut_short(text.strip(), 300))
    return shown.rename(columns={"Other reply": "Baseline's reply"})


def _groups(rows: pd.DataFrame, columns: Sequence[str]) -> Iterator[tuple[dict[str, object], pd.DataFrame]]:
    """Yield the start of each line with its rows. Only the last key is shown even if it does not vary."""
    keys = [key_of(rows, column) for column in columns if rows[column].nunique() > 1 or column == columns[-1]]
    places = [rows[key.column].map({value: at for at, value in enumerate(key.labels)}) for key in keys]
    for _, part in rows.groupby(places):
        yield {key.title or title_of(str(key.column)): key.labels[part[key.column].iloc[0]] for key in keys}, part


def _mean(values: pd.Series) -> str:
    """A mean over only some of the seeds would not match the other columns."""
    if values.empty or values.isna().any():
        return "–"
    values = values.astype(float)
    return f"{values.mean():.3f} ± {values.std():.3f}" if len(values) > 1 else f"{values.mean():.3f}"


def _of_means(name: str, caption: str, rows: pd.DataFrame, lines: list[dict[str, Any]]) -> Table:
    caption += " (± one standard deviation over seeds)" if rows["seed"].nunique() > 1 else ""
    return Table(name, caption, filled_columns(lines), len(lines) > _MOST_UNFOLDED)
