"""Turn an audit's scores into comparisons and a recommendation, and decide what a sequential audit has still to ask."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from data_builders.user_files.descriptions import BASELINE
from hf_taskdesc.audit.types import Accuracy, Arm, Asked, AuditDesign, Compared, Recommendation, Text, Verdicts
from hf_taskdesc.statistics.intervals import ALPHA
from hf_taskdesc.statistics.paired import Paired, Replies, complete
from hf_taskdesc.statistics.schedule import share_of_alpha

MIN_QUERIES = 4  # two to choose on, and two to confirm on


class Contrast(NamedTuple):
    """Two arms that are compared."""

    arm: Arm
    against: Arm


@dataclass(frozen=True)
class Judge:
    """The judge of an audit's scores. It corrects for all comparisons at once, so the error rate covers them all."""

    design: AuditDesign

    def verdicts(self, asked: Asked) -> Verdicts:
        """Return the accuracies, the comparisons and the recommendation of a finished audit."""
        accuracies = {arm: self._accuracy(arm, replies) for arm, replies in asked.items()}
        least = self.design["min_accuracy"] or 0
        gated = (accuracies[arm] for arm in self._gated)
        return {
            "family_size": len(self._family),
            "accuracies": list(accuracies.values()),
            "comparisons": [self._comparison(each, asked) for each in self._against_baseline()],
            "against_description": [self._comparison(each, asked) for each in self._against_description()],
            "between_models": [self._comparison(each, asked) for each in self._between_models()],
            "recommendation": self._recommendation(asked),
            "below_min_accuracy": [
                row for row in gated if row["accuracy"] is not None and round(row["accuracy"], 9) < least
            ],
        }

    def unsettled(self, asked: Asked) -> set[Arm]:
        """Return the arms that need more calls: those in an open comparison, or not yet clear of `min_accuracy`."""
        arms: set[Arm] = set()
        for contrast in self._family:
            if not self._followed(contrast, asked).stopped(self.design["min_effect"]):
                arms.update(contrast)
        if least := self.design["min_accuracy"]:
            for arm in self._gated:
                row = self._accuracy(arm, asked[arm])
                if row["ci_low"] is None or row["ci_high"] is None or row["ci_low"] < least <= row["ci_high"]:
                    arms.add(arm)
        return arms

    @cached_property
    def _texts(self) -> dict[str, Text]:
        return {text["name"]: text for text in self.design["descriptions"]}

    @cached_property
    def _arms(self) -> list[Arm]:
        shots = sorted(map(int, self.design["looks"]))
        return [Arm(*each) for each in product(self.design["models"], self._texts, shots)]

    @cached_property
    def _candidates(self) -> list[Arm]:
        """The arms that the user could ship, which leaves out ablations and controls."""
        return [arm for arm in self._arms if not self._texts[arm.description]["parent"]]

    @cached_property
    def _gated(self) -> list[Arm]:
        """The arms held to `min_accuracy`. A weak prompt in production must not fail the change that replaces it."""
        own = [arm for arm in self._arms if self._texts[arm.description]["kind"] == "description"]
        return [arm for arm in own if arm.description != self.design["baseline"]] or own

    @cached_property
    def _family(self) -> set[Contrast]:
        return {*self._against_baseline(), *self._against_description(), *self._between_models()}

    def _against_baseline(self) -> Iterator[Contrast]:
        """Whether an ablation beats having none is worth knowing. Whether it beats another description is not."""
        for arm in self._arms if self.design["baseline"] == BASELINE else self._candidates:
            if arm.description != self.design["baseline"]:
                yield Contrast(arm, self._baseline_of(arm))

    def _against_description(self) -> Iterator[Contrast]:
        for arm in self._arms:
            if parent := self._texts[arm.description]["parent"]:
                yield Contrast(arm, arm._replace(description=parent))

    def _between_models(self) -> Iterator[Contrast]:
        for earlier, later in combinations(self.design["models"], 2):
            for arm in self._candidates:
                if arm.model == later:
                    yield Contrast(arm, arm._replace(model=earlier))

    def _baseline_of(self, arm: Arm) -> Arm:
        return arm._replace(description=self.design["baseline"])

    def _looks(self, arm: Arm) -> list[int]:
        return self.design["looks"][str(arm.shots)]

    def _followed(self, contrast: Contrast, asked: Asked) -> Paired:
        first, second = asked[contrast.arm], asked[contrast.against]
        return Paired.followed(first, second, self._looks(contrast.arm), len(self._family), self.design["min_effect"])

    def _comparison(self, contrast: Contrast, asked: Asked) -> Compared:
        (arm, other), paired = contrast, self._followed(contrast, asked)
        is_one_model = arm.model == other.model
        return {
            **arm.place(),
            "kind": self._texts[arm.description]["kind"],
            **paired.sides(other.description if is_one_model else other.model),
            "calls": paired.calls,
            "stopped": paired.stopped(self.design["min_effect"]) if self.design["sequential"] else None,
            "information": paired.information() if is_one_model else None,
        }

    def _accuracy(self, arm: Arm, replies: Replies) -> Accuracy:
        alpha = ALPHA * share_of_alpha(len(replies), self._looks(arm))
        (kept,) = complete(replies)
        is_known = kept.n_queries > 1
        mean, low, high = kept.mean_of(kept.scores, (0, 1)).estimate(alpha) if is_known else (None, None, None)
        return {**arm.place(), "n": kept.n_queries, "accuracy": mean, "ci_low": low, "ci_high": high}

    def _recommendation(self, asked: Asked) -> Recommendation | None:
        """Choose the best arm and test it. Return None if too few queries are complete, or all of them score 0."""
        kept = dict(zip(self._candidates, complete(*(asked[arm] for arm in self._candidates)), strict=True))
        if min(each.n_queries for each in kept.values()) < MIN_QUERIES:
            return None
        if not any(each.scores.any() for each in kept.values()):
            return None

        if self.design["sequential"]:
            # Its comparisons hold all at once, so any of them can confirm a choice, and no query is held out.
            choosing, losers = kept, self._losers(asked)
            best = self._best([arm for arm in kept if arm not in losers], choosing)
            rival = self._rival(best, choosing)
            check = self._followed(Contrast(best, rival), asked)
        else:
            queries = np.unique(kept[self._candidates[0]].queries)  # which come shuffled
            first_half, second_half = np.split(queries, [len(queries) // 2])
            choosing = {arm: replies.of_queries(first_half) for arm, replies in kept.items()}
            best = self._best(self._candidates, choosing)
            rival = self._rival(best, choosing)
            check = Paired.of(kept[best].of_queries(second_half), kept[rival].of_queries(second_half))
        return {
            **best.place(),
            "n_choosing": choosing[best].n_queries,
            "accuracy_choosing": float(choosing[best].scores.mean()),
            "confirmation": check.sides(rival.description),
            "confirmed": check.comparison.verdict == "helps",
        }

    def _losers(self, asked: Asked) -> set[Arm]:
        """Return the arms that a comparison with the baseline has found to be the worse side."""
        losers = set()
        for contrast in self._against_baseline():
            if (
                contrast.arm in self._candidates
                and (verdict := self._followed(contrast, asked).comparison.verdict) != "inconclusive"
            ):
                losers.add(contrast.arm if verdict == "hurts" else contrast.against)
        return losers

    def _best(self, arms: list[Arm], replies: Asked) -> Arm:
        """Return the arm with the highest mean score. A tie goes to the shorter prompt."""

        def rank(arm: Arm) -> tuple[float, int, int, str]:
            length = len(self._texts[arm.description]["text"])
            return -replies[arm].scores.mean().round(9), arm.shots, length, arm.description

        return min(arms, key=rank)

    def _rival(self, best: Arm, replies: Asked) -> Arm:
        """A description must beat the baseline, and the baseline the best of the others."""
        if best != self._baseline_of(best):
            return self._baseline_of(best)
        others = [arm for arm in self._candidates if arm != best and self._baseline_of(arm) == best]
        return self._best(others, replies)
