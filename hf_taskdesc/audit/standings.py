"""Decide which of an audit's prompts to advise. Its `recommendation` and its report both follow from this."""

from dataclasses import dataclass

from hf_taskdesc.audit.types import Accuracy, AuditDesign, Compared, Findings, arm_of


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
    def advised(self) -> Accuracy | Compared:
        """The model, prompt and number of examples to use.

        On one model, the baseline stays unless a prompt clearly beats it. Among several models there is no such
        default, so the highest score decides.
        """
        if len(self.design["models"]) == 1:
            leader, baseline = max(self.helping, key=self.rank, default=None), self.best_of_baseline
            return leader if leader and (leader["accuracy"] or 0) >= (baseline["accuracy"] or 0) else baseline
        own = {each["name"] for each in self.design["descriptions"] if not each["parent"]}
        return max((row for row in self.found["accuracies"] if row["description"] in own), key=self.rank)

    @property
    def winner(self) -> Compared | None:
        """The comparison in which the advised prompt beats the baseline, if there is one."""
        return next((row for row in self.helping if arm_of(row) == arm_of(self.advised)), None)

    def rank(self, row: Accuracy | Compared) -> tuple[float, int, int]:
        """Return a key that is highest for the best score. A tie goes to the shorter prompt."""
        text = next(each["text"] for each in self.design["descriptions"] if each["name"] == row["description"])
        return round(row["accuracy"] or 0, 9), -row["shots"], -len(text)
