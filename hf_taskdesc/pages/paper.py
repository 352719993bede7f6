"""Draw our results beside the numbers that the paper prints."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from hf_taskdesc.pages.keys import name_of
from hf_taskdesc.pages.plots import lines
from hf_taskdesc.pages.sections import Chart
from hf_taskdesc.store.columns import ACCURACY


@dataclass(frozen=True)
class Printed:
    """One of the paper's tables: a row of `values` for each of its models, at these `places` of the column `x`."""

    table: str
    setting: str
    x: str
    places: Sequence[object]
    values: Mapping[str, Sequence[float]]
    y: str = ACCURACY

    def beside(self, ours: pd.DataFrame) -> Iterator[Chart]:
        """Yield the figure, if any of our results are in this setting."""
        if (ours := ours.dropna(subset=self.y)).empty:
            return
        theirs = (
            pd.DataFrame({self.x: self.places, self.y: row, "model": model}) for model, row in self.values.items()
        )
        both = pd.concat([ours[[self.x, self.y, "ci_low", "ci_high"]].assign(model="ours"), *theirs], ignore_index=True)
        caption = f"Our {name_of(self.y)} beside the paper's {self.table}, {self.setting}."
        yield lines(f"beside_{self.table.lower()}", caption, both, self.x, "model", y=self.y, panels=None)
