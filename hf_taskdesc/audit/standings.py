"""Decide which of an audit's prompts to advise. Its `recommendation` and its report both follow from this."""

from collections.abc import Iterator
from dataclasses import dataclass

from hf_taskdesc.audit.types import Accuracy, Arm, AuditDesign, Compared, Findings, arm_of


@dataclass(frozen=True)
class Standings:
    """How an audit's prompts stand. The comparisons hold all at once, so any of them can confirm a choice."""

    design: AuditDesign
    found: Findings

    @property
    def helping(self) -> list[Compared]:
        """The comparisons in which a prompt that the user could ship beats the baseline."""
        own = (row for row in self.found["comparisons"] if row["kind"] in ("description", "baseline"))
        return [row for row in own if row["verdict"] == "helps"]

    @property
    def best_of_baseline(self) -> Accuracy:
        """The baseline's accuracy on the model, and with the number of examples, that suit it best."""
        return max(
            (row for row in self.found["accuracies"] if row["description"] == self.design["baseline"]), key=self.rank
        )

    @property
    def winner(self) -> Compared | None:
        """The best prompt that helps, unless the baseline does better somewhere else, or another model does."""
        beaten = {worse for _, worse in self._between_models()}
        leader = max((row for row in self.helping if arm_of(row) not in beaten), key=self.rank, default=None)
        return leader if leader and (leader["accuracy"] or 0) >= (self.best_of_baseline["accuracy"] or 0) else None

    @property
    def best_models(self) -> list[str]:
        """The models that won a comparison with another, and lost none."""
        won = {better.model for better, _ in self._between_models()}
        lost = {worse.model for _, worse in self._between_models()}
        return [model for model in self.design["models"] if model in won - lost]

    def rank(self, row: Accuracy | Compared) -> tuple[float, int, int]:
        """Return a key that is highest for the best score. A tie goes to the shorter prompt."""
        text = next(each["text"] for each in self.design["descriptions"] if each["name"] == row["description"])
        return round(row["accuracy"] or 0, 9), -row["shots"], -len(text)

    def _between_models(self) -> Iterator[tuple[Arm, Arm]]:
        """Yield the better and the worse arm of each clear comparison of two models."""
        for row in self.found["between_models"]:
            arm, other = arm_of(row), arm_of(row)._replace(model=row["against"])
            if row["verdict"] != "inconclusive":
                yield (arm, other) if row["verdict"] == "helps" else (other, arm)
