"""Hold the numbers that the paper prints for the synthetic task, and find our results that belong beside them."""

from collections.abc import Iterator

import pandas as pd

from hf_taskdesc.pages.paper import Printed
from hf_taskdesc.pages.sections import Section
from hf_taskdesc.results.rows import at_most_shots, without_task_prediction
from hf_taskdesc.synthetic.results import leaked_share

_P = 11


def _numbers(text: str) -> list[float]:
    return list(map(float, text.split()))


_TABLE_3 = Printed(
    "Table 3",
    "with 15 examples and no training",
    "info_nats",
    _numbers("0 1.02 3.22 3.91 4.61"),
    {"paper, GPT-2 Large": _numbers("0 0.001 0 0.0002 0.0007")},
)
_TABLE_4 = Printed(
    "Table 4",
    "with 15 examples",
    "info_nats",
    _numbers("0 0.21 0.45 0.73 1.39 1.83 3.22 4.02 4.27 4.61"),
    {
        "paper, 12 layers": _numbers("0.162 0.1034 0.1012 0.1004 0.1014 0.1014 0.1013 0.4507 0.771 0.9284"),
        "paper, tuned Vicuna-13B": _numbers("0.22 0.09 0.07 0.11 0.14 0.17 0.44 0.81 0.85 0.99"),
    },
)
_TABLE_5 = [
    Printed(
        "Table 5",
        "with no training",
        "info_nats",
        _numbers("0 0.11 0.21 0.45 0.71 1.39 2.41 3.22 3.91 4.61"),
        {"paper, Vicuna-13B": _numbers(row)},
        column,
    )
    for column, row in (
        ("accuracy", "0.02 0.05 0.05 0 0.01 0 0.01 0.18 0.2 0.55"),
        ("example_analyzing_rate", "1 1 0.9 0.4 0.44 0.55 0.55 0.4 0.35 0.1"),
    )
]
_TABLE_7 = Printed(
    "Table 7",
    "at 0 nats",
    "shots",
    [0, 1, 3, 5, 7, 9, 11, 15, 17, 23],
    {"paper, 24 layers": _numbers("0.1017 0.1117 0.1198 0.132 0.2093 0.1875 0.2955 0.367 0.4267 0.5367")},
)
_TABLE_8 = Printed(
    "Table 8",
    "with no examples",
    "info_nats",
    _numbers(
        "0 0.104 0.207 0.223 0.329 0.445 0.713 1.022 1.386 1.833 2.303 2.996 3.219 3.307 3.506 3.624 3.759 3.912 4.094 "
        "4.317 4.605"
    ),
    {
        "paper, 24 layers": _numbers(
            "0.1017 0.1024 0.1055 0.1002 0.1056 0.1035 0.104 0.1053 0.1013 0.11 0.121 0.1189 0.1248 0.1574 0.1555 "
            "0.2404 0.2572 0.2834 0.5225 0.7857 0.9107"
        )
    },
)


def beside_the_paper(title: str, results: pd.DataFrame) -> Iterator[Section]:
    """Yield the section with each table for whose setting these results of one model have a row."""
    rows = without_task_prediction(results[(results["split"] == "test") & (results["p"] == _P)])
    trained, untuned = rows.dropna(subset="train_shots"), rows[rows["train_shots"].isna()]
    explained = at_most_shots(untuned.dropna(subset="example_analyzing_rate"))
    charts = [
        *_TABLE_3.beside(untuned[untuned["shots"] == 15]),
        *_TABLE_4.beside(trained[trained["shots"] == 15]),
        *(chart for table in _TABLE_5 for chart in table.beside(explained)),
        *_TABLE_7.beside(trained[trained["info_nats"] == 0]),
        *_TABLE_8.beside(trained[trained["shots"] == 0]),
    ]
    if charts:
        said = "The paper holds out pairs (a, b), so about two thirds of its unseen tasks are leaked."
        if trained["n_leaked"].notna().any():
            said += f" Of our unseen episodes, {leaked_share(trained):.0%} are."
        yield Section(f"Beside the paper: {title}", [said], charts)
