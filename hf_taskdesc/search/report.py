"""Write a search's report: the verdict, what was changed, and how each candidate fared."""

from collections.abc import Iterator
from pathlib import Path
from typing import cast

import matplotlib
import pandas as pd

from data_builders.store.records import read_json
from hf_taskdesc.pages import plots, prompts
from hf_taskdesc.pages.page import Page, provenance, publish, stored_warnings
from hf_taskdesc.pages.sections import Chart, Section, Table, called, count, cut_short
from hf_taskdesc.search.types import Search, Tried
from hf_taskdesc.store import runs
from hf_taskdesc.user_data import from_stored

_MOST_CHANGES = 200  # on the page


def write_search_report(folder: Path) -> Path:
    """Write a search's report, print the verdict and the description, and return the path of the page."""
    search = cast(Search, read_json(folder / runs.SEARCH))
    baseline, challenger = from_stored(search["baseline"]), from_stored(search["challenger"])
    answer, test, label, shown = _answer(search), _test(search), _label(search), prompts.shown(challenger) or "(none)"
    warnings = [*search["selection_warnings"], *search["warnings"], *stored_warnings([folder])]
    with matplotlib.rc_context(plots.STYLE):
        sections = [
            Section("The test", [test], tables=list(_changed(search, runs.read_predictions(folder)))),
            Section("How each candidate fared", _choosing(search), [_races(search)], list(_candidates(search))),
        ]
        parts: dict[str, object] = {"label": label, "shown": shown, "before": called(search["baseline"]["name"])}
        parts["edits"] = list(prompts.edits(baseline, challenger)) if baseline else []
        title = f"Search with {search['model']} on {search['dataset']}"
        page = Page(title, sections, warnings, provenance([folder]), answer, "search/report.html", parts)
        return publish(folder, page, [answer, "", f"{label}: {shown}", "", test, _calls(search)])


def _is_new(search: Search) -> bool:
    """Say whether the search wrote the challenger."""
    origins = {each["name"]: each["origin"] for each in search["candidates"]}
    return origins[search["challenger"]["name"]] not in ("none", "yours")


def _label(search: Search) -> str:
    if search["verdict"] != "helps":
        return "The challenger, which is not confirmed"
    return "The new description" if _is_new(search) else "The challenger"


def _answer(search: Search) -> str:
    baseline, shots = called(search["baseline"]["name"]), count(search["shots"], "example")
    if search["verdict"] == "helps":
        winner = "the new description" if _is_new(search) else called(search["challenger"]["name"])
        scores = f"{search['accuracy']:.2f} against {search['baseline_accuracy']:.2f}"
        return f"Use {winner}: with {shots} it scores {scores} for {baseline}, on queries that the search never saw."
    keep = f"Keep {baseline}" if search["baseline"]["text"] else "Keep having no description"
    if search["verdict"] == "hurts":
        return f"{keep}: the best other candidate is worse, on queries that the search never saw."
    return f"{keep}: the search found nothing that it could show to be better."


def _test(search: Search) -> str:
    if search["difference"] is None:
        return "Too few of the sealed queries got replies, so nothing was compared."
    challenger, baseline = called(search["challenger"]["name"]), called(search["baseline"]["name"])
    return (
        f"Verdict: {search['verdict']}. On {search['n']:,} sealed queries, {challenger} scores "
        f"{search['accuracy']:.2f} and {baseline} {search['baseline_accuracy']:.2f}: difference "
        f"{search['difference']:+z.2f}, 95% interval {search['ci_low']:+.2f} to {search['ci_high']:+.2f}."
    )


def _calls(search: Search) -> str:
    to_proposer = f", {search['proposer_calls']:,} of them to the proposer" if search["proposer"] else ""
    return f"It made {search['calls']:,} of at most {search['max_calls']:,} calls{to_proposer}."


def _choosing(search: Search) -> list[str]:
    measure = "accuracy and the right answer's log-probability" if search["ranked_by_logprobs"] else "accuracy"
    sentences = [
        f"{len(search['candidates'])} candidates raced on {search['open_queries']:,} open rows, ranked by {measure}.",
        "These scores chose the challenger, so they flatter it. Only the test's figures can be relied on.",
    ]
    if search["proposer"]:
        usable = search["proposals"] - len(search["discarded"])
        sentences.append(
            f"{search['proposer']} wrote {count(search['proposals'], 'proposal')}, and {usable} could be used."
        )
    return [*sentences, _calls(search)]


def _changed(search: Search, predictions: pd.DataFrame) -> Iterator[Table]:
    new, old = (
        predictions[predictions["condition"] == text["name"]].reset_index(drop=True)
        for text in (search["challenger"], search["baseline"])
    )
    change = new["score"] - old["score"]
    cells = pd.DataFrame(
        {
            "Change": change.map(lambda value: "fixed" if value > 0 else "broke"),
            "Query": new["query"],
            "Answer": new["answers"].str[0],
            "Baseline's reply": old["raw"].fillna(old["prediction"]),
            "Challenger's reply": new["raw"].fillna(new["prediction"]),
        }
    )[change.abs() > 0]
    if len(cells):
        shown = cells.head(_MOST_CHANGES).fillna("").map(lambda text: cut_short(text.strip(), 300))
        caption = f"Sealed replies whose score changed ({len(shown)} of {len(cells)})"
        yield Table("changed_queries", caption, shown, folded=True)


def _candidates(search: Search) -> Iterator[Table]:
    def standing(each: Tried) -> tuple[int, int]:
        return -each["rounds"][-1]["round"], each["rounds"][-1]["rank"]

    lines = [
        {"Name": each["name"], "Made from": ", ".join(each["parents"]), "Last round": each["rounds"][-1]["round"]}
        | {"Calls in that race": each["rounds"][-1]["calls"], "Accuracy": f"{each['rounds'][-1]['accuracy']:.2f}"}
        | {"Text": each["text"]}
        for each in sorted(search["candidates"], key=standing)
    ]
    yield Table("candidates", "From the last one standing to the first one out", pd.DataFrame(lines))
    if search["discarded"]:
        cells = pd.DataFrame(search["discarded"])[["reason", "text"]].rename(columns=str.capitalize)
        yield Table("discarded", "Proposals that were discarded", cells, folded=True)


def _races(search: Search) -> Chart:
    numbers = pd.DataFrame([{"name": each["name"], **row} for each in search["candidates"] for row in each["rounds"]])
    figure, axes = plots.panels(1, [""], "Round", "Accuracy on open queries")
    figure.set_size_inches(7, 3.4)
    axis, sides = (
        axes[0, 0],
        (("challenger", search["challenger"], plots.colour(0)), ("baseline", search["baseline"], "black")),
    )
    for _, rounds in numbers.groupby("name"):
        axis.plot(rounds["round"], rounds["accuracy"], "o-", color="0.75")
    for label, text, colour in sides:
        rounds = numbers[numbers["name"] == text["name"]]
        axis.plot(rounds["round"], rounds["accuracy"], "o-", color=colour, label=label)
    plots.legend(figure)
    return Chart("races", "Each line is a candidate, and ends where it went out.", figure, numbers)
