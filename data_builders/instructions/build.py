"""Run `taskdesc build instructions`, which writes the instruction-induction tasks as a dataset."""

from collections.abc import Sequence
from pathlib import Path

from data_builders.build import credit, majority_baselines, publish_splits, whole_splits
from data_builders.cards import Card, escaped, markdown_table
from data_builders.errors import at_least, check_limit
from data_builders.exports import EPISODES
from data_builders.files import Folder
from data_builders.instructions.family import TEST_SHARE, TRAINING_QUERIES, UPSTREAM, Instructions
from data_builders.publish import Output

_DESCRIBED = ("full", "partial", "vague", "wrong")
_AUTHORS = (
    "The inputs and outputs are by Honovich et al. (2022), and the `full` instructions by that dataset's annotators. "
    "The `vague`, `partial` and `wrong` descriptions are model-written, for hf-taskdesc."
)


def build_instructions(
    output_dir: Folder,
    *,
    source: Folder | None = None,
    shots: int = 10,
    seed: int = 0,
    test_share: float = TEST_SHARE,
    test_tasks: Sequence[str] | None = None,
    format: str = EPISODES,
    push_to_hub: str | None = None,
    private: bool = False,
) -> Path:
    """Build 22 instruction-induction tasks, with the configs `full`, `partial`, `vague`, `wrong` and `none`.

    Args:
        output_dir: The dataset's folder.
        source: A local copy of upstream, in place of a download.
        shots: Examples in each row.
        seed: Decides the held-out tasks and the examples.
        test_share: The share of the tasks that is held out. With 1, the only split is `test`.
        test_tasks: The tasks to hold out, in place of a random share.
        format: `episodes`, or `messages` for conversations that TRL trains on.
        push_to_hub: A repo id to upload the folder to.
        private: Upload to a private repo only.
    """
    output = Output(output_dir, format, push_to_hub, private)
    at_least(0, shots=shots, seed=seed)
    check_limit("shots", shots)
    family = Instructions(seed, source, test_share, test_tasks)
    splits = whole_splits(family, shots, seed)
    held_out = {"test_tasks": family.test_tasks} if test_tasks else {"test_share": test_share}
    card = Card(
        "instructions",
        {"shots": shots, "seed": seed, **held_out},
        "Instruction-induction tasks with full, partial, vague, wrong and no descriptions",
        _method(family),
        majority_baselines(splits["test"]),
        "apache-2.0",
        credit(UPSTREAM, "Apache-2.0", _AUTHORS),
    )
    return publish_splits(output, family, (*_DESCRIBED, "none"), splits, card)


def _method(family: Instructions) -> str:
    rows = [[task, *(texts[level] for level in _DESCRIBED)] for task, texts in family.descriptions.items()]
    paragraphs = [
        "`test` has upstream's `execute` queries of the unseen tasks, and `test_seen` those of the training tasks. "
        f"`train` has up to {TRAINING_QUERIES:,} `induce` inputs of each training task. All examples are `induce` rows "
        "of the query's own task. No test query occurs in `train` or in any example, and neither does its reverse. "
        "A row whose input is its own right answer is left out, so echoing the query scores 0.",
        f"The unseen tasks: {escaped(', '.join(family.test_tasks))}.",
        "`vague` is true of a task and of many others, `partial` of fewer, and `full` states it. `wrong` states "
        "another task on the same inputs. `full` is by upstream's annotators, and the other three are model-written.",
        markdown_table(["Task", *_DESCRIBED], rows),
    ]
    return "\n\n".join(paragraphs)
