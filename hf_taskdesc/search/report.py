"""Write a search's report: the verdict, what was changed, and how each candidate fared."""

from collections.abc import Iterator
from pathlib import Path
from typing import cast

import pandas as pd

from data_builders.store.records import read_json
from hf_taskdesc.pages import prompts, tables
from hf_taskdesc.pages.comparisons import cells_of, for_the_terminal
from hf_taskdesc.pages.page import Page, provenance, publish, stored_warnings
from hf_taskdesc.pages.sections import Section, Table, called, count
from hf_taskdesc.results.comparisons import as_table
from hf_taskdesc.search.types import Search
from hf_taskdesc.store import runs
from hf_taskdesc.store.columns import ACCURACY
from hf_taskdesc.user_data import from_stored

_MOST_CHANGES = 100  # of each kind


def write_search_report(folder: Path) -> Path:
    """Write a search's report, print the verdict and the description, and return the path of the page."""
    search = cast(Search, read_json(folder / runs.SEARCH))
    baseline, challenger = from_stored(search["baseline"]), from_stored(search["challenger"])
    table, answer = _comparison(search), _answer(search)
    shown = f"The challenger, {called(search['challenger']['name'])}: {prompts.shown(challenger) or '(none)'}"
    calls = f"It made {search['calls']:,} of at most {search['max_calls']:,} calls"
    calls += f", {search['proposer_calls']:,} of them to the proposer." if search["proposer"] else "."
    tested = [
        Table("comparisons", f"The test, on {search['n']:,} sealed queries, with its 95% interval", cells_of(table))
    ]
    flattery = "These scores chose the challenger, so they flatter it. Only the test's figures can be relied on."
    sections = [
        Section("The test", [shown, calls], tables=[*tested, *_changed(search, runs.read_predictions(folder))]),
        Section("How each candidate fared", tables=list(_candidates(search)), method=flattery),
    ]
    warnings = [*search["selection_warnings"], *search["warnings"], *stored_warnings([folder])]
    parts = {"before": called(search["baseline"]["name"]), "edits": list(prompts.edits(baseline, challenger))}
    title = f"Search with {search['model']} on {search['dataset']}"
    page = Page(title, sections, warnings, provenance([folder]), table, answer, parts=parts if baseline else {})
    return publish(folder, page, [*for_the_terminal(table, ACCURACY), answer, "", shown, calls])


def _comparison(search: Search) -> pd.DataFrame:
    line = {
        **{"question": "level", "arm": search["challenger"]["name"], "baseline": search["baseline"]["name"]},
        **{"model": search["model"], "dataset": search["dataset"], "split": "test", "shots": search["shots"]},
        **{"metric": ACCURACY, "n": search["n"], "seeds": 1, "corrected_for": 1, "verdict": search["verdict"]},
        **{"score": search["accuracy"], "baseline_score": search["baseline_accuracy"]},
        **{"difference": search["difference"], "low": search["ci_low"], "high": search["ci_high"]},
    }
    return as_table([] if search["difference"] is None else [line])


def _answer(search: Search) -> str:
    baseline, name = called(search["baseline"]["name"]), search["challenger"]["name"]
    if search["verdict"] == "helps":
        is_new = any(each["name"] == name and each["origin"] not in ("none", "yours") for each in search["candidates"])
        return (
            f"Use {'the new description' if is_new else called(name)}: with {count(search['shots'], 'example')} it "
            f"scores {search['accuracy']:.2f} against {search['baseline_accuracy']:.2f} for {baseline}, on queries "
            "that the search never saw."
        )
    keep = f"Keep {baseline}" if search["baseline"]["text"] else "Keep having no description"
    if search["verdict"] == "hurts":
        return f"{keep}: the best other candidate is worse, on queries that the search never saw."
    return f"{keep}: the search found nothing that it could show to be better."


def _changed(search: Search, predictions: pd.DataFrame) -> Iterator[Table]:
    sides = (
        predictions[predictions["condition"] == text["name"]] for text in (search["challenger"], search["baseline"])
    )
    if len(changes := tables.changed_queries(*sides)):
        shown = tables.some_changes(changes, _MOST_CHANGES)
        yield Table(
            "changed_queries", f"Sealed queries whose score changed ({len(shown)} of {len(changes)})", shown, True
        )


def _candidates(search: Search) -> Iterator[Table]:
    lines = [
        {"Name": each["name"], "Made from": ", ".join(each["parents"]), "Last round": last["round"]}
        | {
            "Rank in it": last["rank"],
            "Calls": last["calls"],
            "Accuracy": f"{last['accuracy']:.2f}",
            "Text": each["text"],
        }
        for each in search["candidates"]
        for last in each["rounds"][-1:]
    ]
    cells = pd.DataFrame(lines).sort_values(["Last round", "Rank in it"], ascending=[False, True])
    yield Table("candidates", f"From the winner to the first one out, on {search['open_queries']:,} open rows", cells)
    if search["discarded"]:
        cells = pd.DataFrame(search["discarded"])[["reason", "text"]].rename(columns=str.capitalize)
        yield Table(
            "discarded", f"The {len(cells)} of {search['proposals']} proposals that were discarded", cells, True
        )
