"""Ask a model the listening check's questions, and set its replies beside the untuned model's."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from data_builders import wording
from data_builders.messages import text_of
from data_builders.store.records import Record
from data_builders.support.terminal import progress_bar
from hf_taskdesc.listening.questions import Question
from hf_taskdesc.listening.replies import openings
from hf_taskdesc.predictors.local import LocalPredictor
from hf_taskdesc.prompts.text import TextEncoding

Replies = Mapping[int, str]  # by the question's index. One that does not fit the model has none.

_REPLY_TOKENS = 16


def replies_to(questions: Sequence[Question], predictor: LocalPredictor, is_quiet: bool) -> Replies:
    """Return the opening of a model's reply to each question. One that reads token ids of its own has none."""
    if not isinstance(predictor.encoding, TextEncoding):
        return {}
    replies = {}
    with progress_bar("Checking that it listens", len(questions), disable=is_quiet) as bar:
        for row, _, tokens in openings(predictor, [each.episode for each in questions], _REPLY_TOKENS):
            replies[row] = predictor.encoding.decode(tokens).strip()
            bar.update()
    return replies


def side_by_side(questions: Sequence[Question], tuned: Replies, untuned: Replies) -> list[Record]:
    """Return the rows of `listening.jsonl`: each question that both models were asked, with their replies."""
    return [
        {
            "part": question.part,
            "prompt": "\n".join(map(text_of, wording.messages(question.episode))),
            "pattern": question.pattern,
            **{"reply": tuned[row], "passed": question.is_passed_by(tuned[row])},
            **{"untuned_reply": untuned[row], "untuned_passed": question.is_passed_by(untuned[row])},
        }
        for row, question in enumerate(questions)
        if row in tuned and row in untuned
    ]


def result_columns(rows: Sequence[Record]) -> Record:
    """Return the check's columns of `results.jsonl`, given the rows of `listening.jsonl`."""
    columns: Record = {}
    for side in ("", "untuned_") if rows else ():
        by_part: dict[str, list[int]] = {}
        for row in rows:
            by_part.setdefault(row["part"], []).append(int(row[f"{side}passed"]))
        columns |= {f"{side}listening": fmean(row[f"{side}passed"] for row in rows), f"{side}listening_scores": by_part}
    return columns
