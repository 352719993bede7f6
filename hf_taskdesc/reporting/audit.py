"""An audit's files → its table in the terminal, and its report."""

from collections.abc import Iterator
from pathlib import Path
from typing import cast

import matplotlib
import pandas as pd

from data_builders.episodes import SCORINGS
from data_builders.terminal import say, say_table
from data_builders.user_files.descriptions import BASELINE
from hf_taskdesc import runs
from hf_taskdesc.analysis.audit_types import Audit, Comparison, Recommendation, Sides
from hf_taskdesc.analysis.problems import count_warnings
from hf_taskdesc.reporting import plots
from hf_taskdesc.reporting.exports import write_csv
from hf_taskdesc.reporting.page import write_page
from hf_taskdesc.reporting.records import provenance, stored_warnings
from hf_taskdesc.reporting.sections import Chart, Section, Table, count, filled_columns

_SHOWN = 12  # queries of each kind on the page; the CSV file has all


def write_audit_report(folder: Path) -> Path:
    """Print the verdicts, and return the path of the page."""
    audit = cast(Audit, runs.read_json(folder / runs.AUDIT))
    predictions = pd.read_parquet(folder / runs.PREDICTIONS)
    if "score" not in predictions:  # the first release's were 0 or 1
        predictions["score"] = predictions["correct"].astype(float)
    verdicts, warnings = _verdicts(audit["comparisons"]), [*_warnings(audit), *stored_warnings([folder])]
    sentences = [*_missed(audit), *_derived(audit), _recommendation(audit["recommendation"])]
    changes = _changes(predictions, [each["name"] for each in audit["descriptions"] if each["kind"] == "description"])
    write_csv(folder / "changed_queries.csv", changes)

    tables = [Table("verdicts", "Each description against none", verdicts)]
    if audit["against_description"]:
        tables.append(
            Table(
                "ablations_and_controls",
                "Ablations and controls against their description",
                _verdicts(audit["against_description"]),
            )
        )
    texts = pd.DataFrame(audit["descriptions"][1:])[["name", "text"]].rename(columns=str.capitalize)
    with matplotlib.rc_context(plots.STYLE):
        sections = [
            Section(f"{audit['model']} on {audit['dataset']}", [*sentences, _method(audit)], tables=tables),
            Section(
                "Accuracy",
                charts=[_against_shots(audit)],
                tables=[_accuracies(audit), Table("descriptions", "The descriptions", texts)],
            ),
            Section("Queries that changed", ["changed_queries.csv has them all."], tables=list(_listed(changes))),
        ]
        path = write_page(folder, "Does your description help or hurt?", warnings, sections, provenance([folder]))

    say_table(list(verdicts.columns), verdicts.values)
    say("\n".join(["", *sentences, *warnings, f"Report: {path}"]))
    return path


def _verdicts(comparisons: list[Comparison]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Description": row["description"],
            "Shots": row["shots"],
            "Accuracy": _share(row["accuracy"]),
            "None" if row["against"] == BASELINE else "Original": _share(row["baseline_accuracy"]),
            "Difference": _interval(row),
            "p": "<.001" if row["p_adjusted"] < 0.001 else f"{row['p_adjusted']:.3f}",
            "Verdict": row["verdict"],
        }
        for row in comparisons
    )


def _accuracies(audit: Audit) -> Table:
    lines = []
    for row in sorted(audit["accuracies"], key=lambda row: row["shots"]):
        line = {"Description": row["description"], "Shots": row["shots"], "Accuracy": _share(row["accuracy"])}
        if row["accuracy"] is not None:
            line["95% interval"] = f"{row['ci_low']:.2f} to {row['ci_high']:.2f}"
        lines.append(line | {"Log-probability": _share(row.get("answer_logprob"))})
    return Table("accuracies", "The mean score, and the right answers' mean log-probability", filled_columns(lines))


def _share(value: float | None) -> str:
    return "–" if value is None else f"{value:.2f}"


def _interval(row: Sides) -> str:
    if row["difference"] is None:
        return "too few replies"
    return f"{row['difference']:+z.2f} [{row['ci_low']:+z.2f}, {row['ci_high']:+z.2f}]"


def _missed(audit: Audit) -> Iterator[str]:
    if sizes := [row["could_have_missed"] for row in audit["comparisons"] if row["could_have_missed"] is not None]:
        yield (
            "Inconclusive does not mean no effect. The data could have missed any effect inside a row's interval, "
            f"which here is up to {max(sizes):.2f}. More queries and draws narrow that."
        )


def _derived(audit: Audit) -> Iterator[str]:
    variants = {each["name"]: each for each in audit["descriptions"]}
    for name in dict.fromkeys(row["against"] for row in audit["against_description"]):
        rows = [row for row in audit["against_description"] if row["against"] == name]
        if ablations := [row for row in rows if row["kind"] == "ablation"]:
            clear = [row for row in ablations if row["verdict"] != "inconclusive"]
            for row in clear:
                effect = "carries" if row["verdict"] == "hurts" else "harms"
                yield (
                    f"With {count(row['shots'], 'example')}, “{variants[row['description']]['left_out']}” {effect} "
                    f"'{name}': leaving it out changes accuracy by {_interval(row)}."
                )
            if not clear:
                yield f"No single sentence of '{name}' makes a clear difference."
        if controls := [row for row in rows if row["kind"] == "control"]:
            better = ", ".join(str(row["shots"]) for row in controls if row["verdict"] == "hurts")
            yield (
                f"'{name}' beats irrelevant text of its length with {better} examples."
                if better
                else f"'{name}' does not clearly beat irrelevant text of its length."
            )


def _recommendation(found: Recommendation | None) -> str:
    if found is None:
        return "These replies are no ground for preferring any description, or none."

    def called(name: str) -> str:
        return "no description" if name == BASELINE else f"'{name}'"

    check = found["confirmation"]
    outcome = {"helps": "confirms", "hurts": "contradicts", "inconclusive": "does not confirm"}[check["verdict"]]
    return (
        f"Recommended: {called(found['description'])} with {count(found['shots'], 'example')}, the best on "
        f"{found['n_choosing']} queries. On the other {check['n']} it scores {check['accuracy']:.2f}, or "
        f"{_interval(check)} against {called(check['against'])}, which {outcome} the choice."
    )


def _method(audit: Audit) -> str:
    asked, reasons = f"{audit['queries']} queries", "other queries"
    if any(row["shots"] for row in audit["accuracies"]):
        asked, reasons = f"{asked} and {count(audit['draws'], 'draw')} of examples", "both"
    return (
        f"Every description saw the same {asked}, with {audit['scoring']} scoring. The 95% intervals allow for "
        f"{reasons}, and they and the p-values are corrected for {count(audit['family_size'], 'comparison')}."
    )


def _warnings(audit: Audit) -> Iterator[str]:
    yield from count_warnings(audit, audit["calls"])
    if {row["accuracy"] for row in audit["accuracies"]} - {None} == {0} and not audit.get("n_cut_off"):
        is_strict = audit["scoring"] in SCORINGS and audit["scoring"] != "contains"
        advice = " If they are wordy, try --scoring contains." if is_strict else ""
        yield f"No reply was right. Read them in the `raw` column of predictions.parquet.{advice}"


def _against_shots(audit: Audit) -> Chart:
    numbers = pd.DataFrame(audit["accuracies"]).astype(dict.fromkeys(("accuracy", "ci_low", "ci_high"), float))
    numbers = numbers.rename(columns={"ci_low": "low", "ci_high": "high"})
    figure, axes = plots.panels(1, [""], "Examples")
    figure.set_size_inches(7.5, 3.6)
    shown = [each for each in audit["descriptions"] if each["kind"] != "ablation"]
    for index, each in enumerate(shown):
        label = plots.shortened(each["name"], 32)
        colour = "black" if each["kind"] == "baseline" else plots.colour(index - 1)
        points, dashes = numbers[numbers["description"] == each["name"]], ":" if each["kind"] == "control" else "-"
        plots.line(axes[0, 0], points, "shots", label=f" {label}", color=colour, linestyle=dashes)
    plots.legend(figure, "Description")
    caption = "Accuracy against examples, with 95% intervals. Bands may overlap where a paired difference is clear."
    return Chart("audit", caption, figure, numbers)


def _changes(predictions: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """A row for each description, shot count and query that scores more over its draws, or less, than with none."""
    scored = predictions.dropna(subset="score")
    # A refusal, or a reply with no answer in it, is shown as it came.
    scored = scored.assign(prediction=scored["prediction"].fillna(scored["raw"]).fillna(""))
    none = scored[scored["condition"] == BASELINE]
    pairs = scored[scored["condition"].isin(names)].merge(none, on=["id", "shots", "draw"], suffixes=("", "_none"))
    pairs["gain"] = pairs["score"] - pairs["score_none"]
    pairs["net"] = pairs.groupby(["condition", "shots", "id"])["gain"].transform("sum").round(6)
    typical = pairs[pairs["gain"] * pairs["net"] > 0].drop_duplicates(["condition", "shots", "id"])
    return pd.DataFrame(
        {
            "Description": typical["condition"],
            "Shots": typical["shots"],
            "Change": typical["net"].map(lambda net: "fixed" if net > 0 else "broke"),
            "Draws": pd.to_numeric(typical["net"].abs(), downcast="integer"),  # the net change in the sum of its scores
            "Query": typical["query"],
            "Answer": typical["answers"].map(" / ".join),
            "Reply": typical["prediction"],
            "Reply with none": typical["prediction_none"],
        }
    ).sort_values(["Description", "Shots", "Change", "Draws"], ascending=[True, True, False, False])


def _listed(changes: pd.DataFrame) -> Iterator[Table]:
    for (name, shots), part in changes.groupby(["Description", "Shots"]):
        fixed = int((part["Change"] == "fixed").sum())
        caption = f"'{name}' with {count(shots, 'example')}: fixed {fixed}, broke {len(part) - fixed}"
        yield Table("changed_queries", caption, part.groupby("Change").head(_SHOWN).iloc[:, 2:], folded=True)
