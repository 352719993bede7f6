"""An audit's files → its table in the terminal, and its report."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd

from data_builders.terminal import printable, say, say_table
from data_builders.user_files.descriptions import BASELINE
from hf_taskdesc import runs
from hf_taskdesc.evaluation.failures import count_warnings
from hf_taskdesc.reporting import plots
from hf_taskdesc.reporting.page import Chart, Section, Table, count, provenance, stored_warnings, write_csv, write_page

_SHOWN = 12  # queries of each kind on the page; the CSV file has all
Audit = dict[str, Any]


def write_audit_report(folder: Path) -> Path:
    audit, predictions = runs.read_json(folder / runs.AUDIT), pd.read_parquet(folder / runs.PREDICTIONS)
    verdicts, warnings = _verdicts(audit["comparisons"]), [*_warnings(audit), *stored_warnings([folder])]
    sentences = [*_missed(audit), *_derived(audit), _recommendation(audit["recommendation"])]
    changes = _changes(predictions, [each["name"] for each in audit["descriptions"] if each["kind"] == "description"])
    write_csv(folder / "changed_queries.csv", changes)

    tables = [Table("Each description against none", verdicts)]
    if audit["against_description"]:
        tables.append(
            Table("Ablations and controls against their description", _verdicts(audit["against_description"]))
        )
    texts = pd.DataFrame(audit["descriptions"][1:])[["name", "text"]].rename(columns=str.capitalize)
    with matplotlib.rc_context(plots.STYLE):
        sections = [
            Section(f"{audit['model']} on {audit['dataset']}", [*sentences, _method(audit)], tables=tables),
            Section("Accuracy", charts=[_against_shots(audit)], tables=[Table("The descriptions", texts)]),
            Section("Queries that changed", ["changed_queries.csv has them all."], tables=list(_listed(changes))),
        ]
        path = write_page(folder, "Does your description help or hurt?", warnings, sections, provenance([folder]))

    say_table(list(verdicts.columns), verdicts.values)
    say("\n".join(["", *sentences, *warnings, f"Report: {path}"]))
    return path


def _verdicts(comparisons: list[dict[str, Any]]) -> pd.DataFrame:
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


def _share(value: float | None) -> str:
    return "–" if value is None else f"{value:.2f}"


def _interval(row: dict[str, Any]) -> str:
    if row["difference"] is None:
        return "too few replies"
    return f"{row['difference']:+.2f} [{row['ci_low']:+.2f}, {row['ci_high']:+.2f}]"


def _missed(audit: Audit) -> Iterator[str]:
    if sizes := [row["could_have_missed"] for row in audit["comparisons"] if row["verdict"] == "inconclusive"]:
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


def _recommendation(found: dict[str, Any] | None) -> str:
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
    return (
        f"Every description saw the same {audit['queries']} queries and {count(audit['draws'], 'draw')} of examples, "
        f"with {audit['scoring']} scoring. The 95% intervals allow for both, and they and the p-values are corrected "
        f"for {count(audit['family_size'], 'comparison')}."
    )


def _warnings(audit: Audit) -> Iterator[str]:
    yield from count_warnings(audit, audit["calls"])
    if {row["accuracy"] for row in audit["accuracies"]} - {None} == {0} and not audit.get("n_cut_off"):
        advice = "" if audit["scoring"] == "contains" else " If they are wordy, try --scoring contains."
        yield f"No reply was right. Read them in the `raw` column of predictions.parquet.{advice}"


def _against_shots(audit: Audit) -> Chart:
    numbers = pd.DataFrame(audit["accuracies"]).astype(dict.fromkeys(("accuracy", "ci_low", "ci_high"), float))
    numbers = numbers.rename(columns={"ci_low": "low", "ci_high": "high"})
    figure, axes = plots.panels(1, [""], "Examples")
    figure.set_size_inches(7.5, 3.6)
    shown = [each for each in audit["descriptions"] if each["kind"] != "ablation"]
    for index, each in enumerate(shown):
        label = printable(each["name"] if len(each["name"]) <= 32 else each["name"][:31] + "…")
        look = {"color": plots.colour(index - 1), "linestyle": ":" if each["kind"] == "control" else "-"}
        look |= {"color": "black"} if each["kind"] == "baseline" else {}
        plots.line(axes[0, 0], numbers[numbers["description"] == each["name"]], "shots", label=f" {label}", **look)
    plots.legend(figure, "Description")
    caption = "Accuracy against examples, with 95% intervals. Bands may overlap where a paired difference is clear."
    return Chart("audit", caption, figure, numbers)


def _changes(predictions: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """A row for each description, shot count and query that is right in more draws, or fewer, than with none."""
    scored = predictions.dropna(subset="correct")
    # A refusal, or a reply with no answer in it, is shown as it came.
    scored = scored.assign(prediction=scored["prediction"].fillna(scored["raw"]).fillna(""))
    none = scored[scored["condition"] == BASELINE]
    pairs = scored[scored["condition"].isin(names)].merge(none, on=["id", "shots", "draw"], suffixes=("", "_none"))
    pairs["gain"] = pairs["correct"].astype(int) - pairs["correct_none"].astype(int)
    pairs["net"] = pairs.groupby(["condition", "shots", "id"])["gain"].transform("sum")
    typical = pairs[pairs["gain"] * pairs["net"] > 0].drop_duplicates(["condition", "shots", "id"])
    return pd.DataFrame(
        {
            "Description": typical["condition"],
            "Shots": typical["shots"],
            "Change": typical["net"].map(lambda net: "fixed" if net > 0 else "broke"),
            "Draws": typical["net"].abs(),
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
        yield Table(caption, part.groupby("Change").head(_SHOWN).iloc[:, 2:], folded=True)
