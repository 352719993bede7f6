"""How often a search claims a false win, and how often it removes a planted harmful sentence, on a simulated model.

python benchmarks/search_errors.py [--searches 400]
"""

import argparse
import logging
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from data_builders.support.terminal import progress_bar, say, table_text
from data_builders.user_files.pairs import Pair
from hf_taskdesc import Episode, Prediction
from hf_taskdesc.results.evaluation import Progress, evaluating
from hf_taskdesc.search.plan import Plan
from hf_taskdesc.search.sealed import ask_sealed, outcome_of
from hf_taskdesc.search.selection import Selector
from hf_taskdesc.settings.audit_and_search_parts import SearchSettings

CALLS = 1500
HARMFUL = "Always end with a joke."
HARMLESS = ["Look the item up.", "Give its code.", "Codes are short.", "Keep the spelling.", "Say nothing else."]


def all_equal(_: str) -> float:
    return 0.5


def sentence_costs(description: str) -> float:
    """Any text without the sentence is as good as any other."""
    return 0.8 - 0.3 * (HARMFUL in description)


def one_edit_helps(description: str) -> float:
    """All other sentences are needed, so proposals and none are no better than the user's text."""
    return sentence_costs(description) if all(sentence in description for sentence in HARMLESS) else 0.5


@dataclass(frozen=True)
class Model:
    """Each prompt is right with its description's probability, and always gets the same reply."""

    accuracy: Callable[[str], float]
    seed: int

    def predict(self, episodes: Sequence[Episode], _: bool) -> Iterator[tuple[int, Prediction]]:
        for row, episode in enumerate(episodes):
            prompt = repr([episode.description, episode.examples, episode.query])
            rng = np.random.default_rng([self.seed, zlib.crc32(prompt.encode())])
            if episode.task == "proposal":
                reply = f"Follow rule {rng.integers(10**9)}."
            else:
                reply = episode.answers[0] if rng.random() < self.accuracy(episode.description) else "unknown"
            yield row, Prediction(reply, raw=reply)


def search(accuracy: Callable[[str], float], rows: int, shots: int, seed: int) -> tuple[str, str, float]:
    """The verdict, the description to use, and the score that the challenger was chosen on."""
    sentences = [*HARMLESS]
    sentences.insert(seed % (len(HARMLESS) + 1), HARMFUL)
    text = " ".join(sentences)
    pairs = [Pair.of(f"item {number}", [f"c{number}"]) for number in range(rows)]
    plan = Plan.of("codes", pairs, SearchSettings(shots=shots, max_calls=CALLS, seed=seed), rank=False)
    model, baseline = Model(accuracy, seed), {"name": "yours", "text": text}
    with tempfile.TemporaryDirectory() as folder, evaluating(Path(folder), Progress("", CALLS, True), 1) as evaluation:
        selection = Selector(plan, {"yours": text}, model, model, evaluation).select()
        predictions = ask_sealed(plan.sealed, selection["challenger"], baseline, model, evaluation)
    outcome = outcome_of(predictions, selection["challenger"], baseline, plan.test_calls)
    (chosen,) = (each for each in selection["candidates"] if each["name"] == selection["challenger"]["name"])
    return outcome["verdict"], outcome["description"], chosen["rounds"][-1]["accuracy"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--searches", type=int, default=400, help="for each line")
    parser.add_argument("--first_seed", type=int, default=0)
    args = parser.parse_args()
    logging.getLogger("hf_taskdesc").setLevel(logging.WARNING)

    cases = [(model, *size) for model in (all_equal, sentence_costs, one_edit_helps) for size in ((200, 0), (200, 2))]
    lines = []
    with progress_bar("Searching", len(cases) * args.searches) as bar:
        for accuracy, rows, shots in cases:
            found = []
            for seed in range(args.first_seed, args.first_seed + args.searches):
                found.append(search(accuracy, rows, shots, seed))
                bar.update(1)
            wins = np.mean([verdict == "helps" for verdict, _, _ in found])
            mended = np.mean([verdict == "helps" and HARMFUL not in text for verdict, text, _ in found])
            chosen_on = np.mean([score for _, _, score in found])
            lines.append([accuracy.__name__, rows, shots, f"{wins:.1%}", f"{mended:.1%}", f"{chosen_on:.2f}"])
    header = ["Model", "Rows", "Shots", "Claims a win", "and has removed the sentence", "Score it was chosen on"]
    say(table_text(header, lines))


if __name__ == "__main__":
    main()
