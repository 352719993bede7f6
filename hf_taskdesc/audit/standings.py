"""Decide which of an audit's prompts to advise. Its `recommendation` and its report both follow from this."""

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
        beaten = set(map(_loser, self.found["between_models"]))
        leader = max((row for row in self.helping if arm_of(row) not in beaten), key=self.rank, default=None)
        return leader if leader and (leader["accuracy"] or 0) >= (self.best_of_baseline["accuracy"] or 0) else None

    def rank(self, row: Accuracy | Compared) -> tuple[float, int, int]:
        """Return a key that is highest for the best score. A tie goes to the shorter prompt."""
        text = next(each["text"] for each in self.design["descriptions"] if each["name"] == row["description"])
        return round(row["accuracy"] or 0, 9), -row["shots"], -len(text)


def _loser(row: Compared) -> Arm | None:
    return {"hurts": arm_of(row), "helps": arm_of(row)._replace(model=row["against"])}.get(row["verdict"])
