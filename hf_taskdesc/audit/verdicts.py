"""Turn an audit's scores into comparisons and a recommendation, and decide what a sequential audit has still to ask."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from typing import NamedTuple

from data_builders.user_files.descriptions import BASELINE
from hf_taskdesc.audit.standings import Standings
from hf_taskdesc.audit.types import (
    Accuracy,
    Arm,
    Asked,
    AuditDesign,
    Compared,
    Findings,
    Recommendation,
    Text,
    Verdicts,
    arm_of,
)
from hf_taskdesc.statistics.intervals import ALPHA
from hf_taskdesc.statistics.paired import Paired, Replies, Stopping, complete
from hf_taskdesc.statistics.schedule import share_of_alpha

MIN_QUERIES = 4


def gated_arms(design: AuditDesign) -> list[Arm]:
    """Return the arms that a gate judges. A weak prompt in production must not fail the change that replaces it."""
    own = [text["name"] for text in design["descriptions"] if text["kind"] == "description"]
    return _arms_of(design, [name for name in own if name != design["baseline"]] or own)


def _arms_of(design: AuditDesign, names: Iterable[str]) -> list[Arm]:
    return [Arm(*each) for each in product(design["models"], names, sorted(map(int, design["looks"])))]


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
        found: Findings = {
            "family_size": len(self._family),
            "accuracies": list(accuracies.values()),
            "comparisons": [self._comparison(each, asked) for each in self._against_baseline()],
            "against_description": [self._comparison(each, asked) for each in self._against_description()],
            "between_models": [self._comparison(each, asked) for each in self._between_models()],
        }
        return {
            **found,
            "recommendation": self._recommendation(Standings(self.design, found), asked),
            "below_min_accuracy": [
                row for row in gated if row["accuracy"] is not None and round(row["accuracy"], 9) < least
            ],
        }

    def unsettled(self, asked: Asked) -> set[Arm]:
        """Return the arms that need more calls: those in an open comparison, or not yet clear of `min_accuracy`."""
        arms: set[Arm] = set()
        # A gate does not wait to learn which model is the better.
        spared = set() if self.design["max_loss"] is None else set(self._between_models())
        for contrast in self._family - spared:
            if not self._stopping(contrast).reason(self._followed(contrast, asked).comparison):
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
        return _arms_of(self.design, self._texts)

    @cached_property
    def _candidates(self) -> list[Arm]:
        """The arms that the user could ship, which leaves out ablations and controls."""
        return [arm for arm in self._arms if not self._texts[arm.description]["parent"]]

    @cached_property
    def _gated(self) -> list[Arm]:
        return gated_arms(self.design)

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

    def _stopping(self, contrast: Contrast) -> Stopping:
        is_gated = contrast.arm in self._gated and contrast.against == self._baseline_of(contrast.arm)
        return Stopping(self.design["min_effect"], self.design["max_loss"] if is_gated else None)

    def _followed(self, contrast: Contrast, asked: Asked) -> Paired:
        first, second = asked[contrast.arm], asked[contrast.against]
        return Paired.followed(first, second, self._looks(contrast.arm), len(self._family), self._stopping(contrast))

    def _comparison(self, contrast: Contrast, asked: Asked) -> Compared:
        (arm, other), paired, stopping = contrast, self._followed(contrast, asked), self._stopping(contrast)
        is_one_model = arm.model == other.model
        return {
            **arm.place(),
            "kind": self._texts[arm.description]["kind"],
            **paired.sides(other.description if is_one_model else other.model),
            "calls": paired.calls,
            "stopped": stopping.reason(paired.comparison) if self.design["sequential"] else None,
            "information": paired.information() if is_one_model else None,
            "rows_needed": paired.queries_needed(stopping.max_loss or 0),
        }

    def _accuracy(self, arm: Arm, replies: Replies) -> Accuracy:
        alpha = ALPHA * share_of_alpha(len(replies), self._looks(arm))
        (kept,) = complete(replies)
        is_known = kept.n_queries > 1
        mean, low, high = kept.mean_of(kept.scores, (0, 1)).estimate(alpha) if is_known else (None, None, None)
        return {**arm.place(), "n": kept.n_queries, "accuracy": mean, "ci_low": low, "ci_high": high}

    def _recommendation(self, standings: Standings, asked: Asked) -> Recommendation | None:
        """Return the prompt to use, or None if too few queries are complete, or all of them score 0."""
        kept = complete(*(asked[arm] for arm in self._candidates))
        if min(each.n_queries for each in kept) < MIN_QUERIES or not any(each.scores.any() for each in kept):
            return None
        best = arm_of(standings.advised)
        rival = self._baseline_of(best)
        if rival == best:
            others = {arm for arm in self._candidates if arm != best and self._baseline_of(arm) == best}
            rows = (row for row in standings.found["accuracies"] if arm_of(row) in others)
            rival = arm_of(max(rows, key=standings.rank))
        check = self._followed(Contrast(best, rival), asked).sides(rival.description)
        return {**best.place(), "confirmation": check, "confirmed": check["verdict"] == "helps"}
