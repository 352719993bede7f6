"""Find a task's labels among its outputs, and warn where those outputs do not suit the scorer."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from data_builders.episodes import MATCHINGS, Episode
from hf_taskdesc.scoring.query_accuracy.matching import is_correct
from hf_taskdesc.scoring.query_accuracy.mentions import are_numbers
from hf_taskdesc.scoring.query_accuracy.symbols import words
from hf_taskdesc.scoring.scorers import CheckedScorer

MAX_LABELS = 100
_MOST_NUMBERED_CLASSES = 12  # stars and grades, as against the results of sums
_FEWEST_A_CLASS = 2  # queries, on average
_ECHO_SHARE = 0.25  # a few inputs are their own outputs in many tasks, such as cut → cut
_ECHO_SAMPLE = 2000


def label_set(outputs: Sequence[Sequence[str]]) -> list[str]:
    """Return a classification task's labels, given each row's accepted outputs. Any other task has none.

    Numbers are never labels, since a worked reply names many of them.
    """
    labels = sorted({output for accepted in outputs for output in accepted})
    recur = len(labels) <= min(MAX_LABELS, 0.75 * len(outputs))
    return labels if recur and not are_numbers(labels) else []


def are_classes(labels: Sequence[str], queries: int) -> bool:
    """Return whether this many queries have few enough different answers for a score by class."""
    most = _MOST_NUMBERED_CLASSES if are_numbers(labels) else MAX_LABELS
    return 1 < len(labels) <= min(most, queries / _FEWEST_A_CLASS)


def with_label_sets(episodes: Sequence[Episode]) -> list[Episode]:
    """Give each episode under `contains` its task's `label_set`, going by these episodes' answers and examples."""
    outputs: dict[str, dict[str, Sequence[str]]] = defaultdict(dict)  # by task, and then by input
    for episode in episodes:
        if episode.scoring == "contains":
            outputs[episode.task] |= {given: [output] for given, output in episode.examples}
            outputs[episode.task][episode.query] = episode.answers
    sets = {task: label_set(list(accepted.values())) for task, accepted in outputs.items()}
    return [replace(each, label_set=sets[each.task]) if each.task in sets else each for each in episodes]


def warnings_by_task(episodes: Iterable[Episode]) -> list[str]:
    """Return the `scoring_warnings` of each task, with the task's name in front."""
    rows = defaultdict(list)
    for episode in episodes:
        rows[episode.task, episode.scoring].append((episode.query, episode.answers))
    return [f"{task}: {text}" for (task, scoring), part in rows.items() for text in scoring_warnings(part, scoring)]


def scoring_warnings(rows: Sequence[tuple[str, Sequence[str]]], scoring: str) -> list[str]:
    """Return the reasons why this scoring may flatter a model on these inputs and their accepted outputs."""
    warnings: list[str] = []
    if scoring not in MATCHINGS:  # a user's own scorer may be costly to call
        return warnings
    if equated := _equated(rows, scoring):
        warnings.append(
            f"'{scoring}' scoring takes the output {equated[0]!r} for {equated[1]!r}. If they are different answers, "
            "use --scoring exact."
        )
    sample = rows[:: len(rows) // _ECHO_SAMPLE + 1]
    labels = label_set([accepted for _, accepted in rows])
    echoed = sum(is_correct(given, accepted, scoring, labels) for given, accepted in sample) / len(sample)
    if echoed >= _ECHO_SHARE:
        warnings.append(
            f"Echoing the input would score {echoed:.2f} under '{scoring}' scoring. Judge accuracy by that."
        )
    return warnings


def example_warnings(outputs: Sequence[Sequence[str]], scorer: CheckedScorer) -> list[str]:
    """Warn if a row's first output is a pattern. An example shows it as a reply, which teaches the wrong thing."""
    if scorer.name != "regex":
        return []
    wrong = next((accepted[0] for accepted in outputs if scorer(accepted[0], list(accepted)).value < 1), None)
    if wrong is None:
        return []
    return [
        f"Examples show outputs such as {wrong[:60]!r}, which would not be right as replies. Use --shots 0, or give "
        "each row a list of outputs that starts with a whole reply."
    ]


def _equated(rows: Sequence[tuple[str, Sequence[str]]], scoring: str) -> tuple[str, str] | None:
    """Find two outputs that the scoring cannot tell apart, unless some row accepts both."""
    if scoring == "exact":
        return None
    first_seen: dict[object, Sequence[str]] = {}
    for _, accepted in rows:
        for output in accepted:
            key = frozenset(words(output)) if scoring == "word_set" else words(output)
            earlier, *its_alternatives = first_seen.setdefault(key, [output, *accepted])
            if earlier not in accepted and output not in its_alternatives and is_correct(output, [earlier], scoring):
                return output, earlier
    return None
