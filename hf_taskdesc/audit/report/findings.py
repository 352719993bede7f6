"""Write what an audit says after its opening sentences: its other findings, its method and its warnings."""

from collections import defaultdict
from collections.abc import Iterator

from data_builders.episodes import MATCHINGS
from data_builders.user_files.descriptions import BASELINE
from hf_taskdesc.audit.report.wording import examples, interval, on_model, where
from hf_taskdesc.audit.standings import Standings
from hf_taskdesc.audit.types import Arm, Audit, Compared, Recall, against_arm, arm_of
from hf_taskdesc.pages.sections import called, count, cut_short
from hf_taskdesc.results.predictions import count_warnings

# A class is pointed out where it has this many queries, and its recall falls by this much.
_FEWEST_QUERIES, _LEAST_FALL = 4, 0.5
_MOST_CLASSES = 3


def findings(audit: Audit) -> list[str]:
    """Return the findings, as sentences that the terminal, the page and the summary all show."""
    if audit["n_truncated"]:
        return [_usage(audit)]
    return [*_lost_classes(audit), *_derived(audit), *_models(audit), _usage(audit)]


def method(audit: Audit) -> Iterator[str]:
    """Yield the sentences that say how the audit's numbers came about."""
    asked, reasons = f"{audit['queries']:,} queries", "other queries"
    if any(row["shots"] for row in audit["accuracies"]):
        asked += f", each with {audit['repeats']} of {count(audit['draws'], 'draw')} of examples"
        reasons = "other queries and other examples"
    yield (
        f"Every description was given {'up to ' * audit['sequential']}the same {asked}, with "
        f"{audit['scoring']} scoring. The differences' 95% intervals allow for {reasons}, and they and the "
        f"p-values are corrected for {count(audit['family_size'], 'comparison')}."
    )
    if audit["sequential"]:
        ending = f"it was settled, or surely under {audit['min_effect']:g}"
        if audit["max_loss"] is not None:
            ending = f"a loss above {audit['max_loss']:g} was ruled out or proven"
        yield (
            f"A comparison ended as soon as {ending}. Its interval "
            "allows for that, but the difference itself tends to be too large where it ended early."
        )
    if audit["max_loss"] is None:
        yield from [*_missed(audit), *_roughness(audit)]
    if (columns := audit["shown_columns"]) and audit["descriptions"][0]["name"] == BASELINE:
        cells = f"a line for each column, such as “{columns[0]}: …”" if len(columns) > 1 else "the row's input"
        yield f"'{BASELINE}' has no system message, and its user message is “Input:” and then {cells}."


def warnings(audit: Audit) -> Iterator[str]:
    """Yield warnings about replies that were not scored in the usual way, and one if no reply was right."""
    yield from count_warnings(audit, audit["calls"])
    if {row["accuracy"] for row in audit["accuracies"]} - {None} == {0} and not audit["n_cut_off"]:
        is_strict = audit["scoring"] in MATCHINGS and audit["scoring"] != "contains"
        advice = " If they are wordy, try --scoring contains." if is_strict else ""
        yield f"No reply was right. Read them in the `raw` column of predictions.parquet.{advice}"


def right_of(row: Recall) -> str:
    """Say how many queries were right, as in "5 of 7". A query that was asked several times may be right in part."""
    return f"{round(row['recall'] * row['n'], 1):g} of {row['n']}"


def _lost_classes(audit: Audit) -> Iterator[str]:
    """A small class can be lost whole while the mean hardly moves."""
    recalls: dict[Arm, dict[tuple[str | None, str], Recall]] = defaultdict(dict)
    for row in audit["classes"]:
        if row["n"] >= _FEWEST_QUERIES:
            recalls[arm_of(row)][row["field"], row["label"]] = row
    own = [row for row in audit["comparisons"] if row["kind"] == "description"]
    ablations = [row for row in audit["against_description"] if row["kind"] == "ablation"]
    falls = []
    for compared in (row for row in [*own, *ablations] if row["verdict"] != "hurts"):
        before = recalls[against_arm(compared)]
        for key, after in recalls[arm_of(compared)].items():
            if key in before and before[key]["recall"] - after["recall"] >= _LEAST_FALL:
                falls.append((before[key], after))
    falls.sort(key=lambda pair: (pair[1]["recall"] - pair[0]["recall"]) * pair[1]["n"])
    for was, now in falls[:_MOST_CLASSES]:
        label = cut_short(f"{now['field']} = {now['label']}" if now["field"] else f"“{now['label']}”", 80)
        yield (
            f"Worth a look, though no verdict: {where(audit, now)}, '{now['description']}' gets {right_of(now)} "
            f"queries of the class {label} right, and {called(was['description'])} gets {right_of(was)}."
        )


def _derived(audit: Audit) -> Iterator[str]:
    left_out = {each["name"]: each["left_out"] for each in audit["descriptions"]}
    for name in dict.fromkeys(row["against"] for row in audit["against_description"]):
        rows = [row for row in audit["against_description"] if row["against"] == name]
        if ablations := [row for row in rows if row["kind"] == "ablation"]:
            clear = [row for row in ablations if row["verdict"] != "inconclusive"]
            for row in clear:
                effect = "carries" if row["verdict"] == "hurts" else "harms"
                yield (
                    f"“{left_out[row['description']]}” {effect} '{name}' {where(audit, row)}: leaving it out "
                    f"changes accuracy by {interval(row)}."
                )
            if not clear:
                yield f"No single sentence of '{name}' makes a clear difference."
        for model in audit["models"]:
            if controls := [row for row in rows if row["kind"] == "control" and row["model"] == model]:
                yield f"{_against_control(audit, name, controls)}{on_model(audit, model)}."


def _against_control(audit: Audit, name: str, controls: list[Compared]) -> str:
    if better := [row["shots"] for row in controls if row["verdict"] == "hurts"]:
        return f"'{name}' beats irrelevant text of its length with {examples(audit, better)}"
    return f"'{name}' does not clearly beat irrelevant text of its length"


def _models(audit: Audit) -> Iterator[str]:
    for model, other in dict.fromkeys((row["model"], row["against"]) for row in audit["between_models"]):
        found = [row["verdict"] for row in audit["between_models"] if (row["model"], row["against"]) == (model, other)]
        if set(found) == {"inconclusive"}:
            yield f"{model} does not clearly differ from {other}."
            continue
        yield (
            f"{model} is clearly better than {other} on {found.count('helps')} of {count(len(found), 'prompt')}, "
            f"and clearly worse on {found.count('hurts')}."
        )


def _missed(audit: Audit) -> Iterator[str]:
    if sizes := [row["could_have_missed"] or 0 for row in audit["comparisons"] if _is_open(row)]:
        yield (
            "Inconclusive does not mean no effect. The data could have missed any effect inside a row's interval, "
            f"which here is up to {max(sizes):.2f}. More queries narrow that."
        )


def _is_open(row: Compared) -> bool:
    return row["verdict"] == "inconclusive" and not row["stopped"]


def _roughness(audit: Audit) -> Iterator[str]:
    if audit["sequential"] and len(Standings(audit, audit).helping) > 1:
        yield (
            "Each comparison stopped once it was settled, so these scores are too rough to rank the prompts that help. "
            "To choose among them, make one the --baseline, or leave out --sequential."
        )


def _usage(audit: Audit) -> str:
    usage = audit["usage"]
    said = f"That took {count(usage['calls'], 'call')}"
    if usage["calls"] and usage["prompt_tokens"] is not None and usage["completion_tokens"] is not None:
        said += f", {usage['prompt_tokens']:,} prompt tokens and {usage['completion_tokens']:,} reply tokens"
    if usage["cost"] is not None:
        said += f", and cost {usage['cost']:,.4f}"
    elif audit["prices"]:
        said += ". Its cost is unknown, since a price or a count of tokens is missing"
    if usage["cached"]:
        said += f". Replies from the cache: {usage['cached']:,}"
    if audit["calls"] < audit["planned_calls"]:
        said += (
            f". Stopping early saved {audit['planned_calls'] - audit['calls']:,} of {audit['planned_calls']:,} prompts"
        )
    return f"{said}."
