"""Write a table as CSV and as LaTeX, escaped so that its text stays text in both."""

import csv
import re
from pathlib import Path

import pandas as pd

from data_builders.support.files import write_text
from data_builders.support.terminal import printable

_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # After a row's end, these would be read as its options.
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "×": r"$\times$",
        "−": "$-$",
        "–": "--",
        "‘": "`",
        "’": "'",
        "\n": " ",
    }
)
_NUMBER = re.compile(r"[+-]?\d+\.\d+")  # as a table writes one
# Cells that hold several numbers, with what each adds to its column's title.
_COMPOUNDS = {
    "{0} ± {0}": ("", ", SD"),
    r"{0} \[{0}, {0}\]": ("", ", low", ", high"),
    "{0} to {0}": (", low", ", high"),
}
_WIDE = 40  # characters. A column with a longer cell wraps.


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write a table as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    cells = table.map(_inert).rename(columns=_inert)
    text = cells.to_csv(index=False)
    # Some spreadsheets also split at a semicolon or a tab, and what follows that may be a formula.
    write_text(path, cells.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC) if re.search("[;\t]", text) else text)


def one_number_a_cell(table: pd.DataFrame) -> pd.DataFrame:
    """Split a table's columns for a spreadsheet: `0.5 ± 0.1` becomes two, and `0.5 [0.4, 0.6]` three."""
    columns = []
    for title, cells in table.items():
        for form, suffixes in _COMPOUNDS.items():
            pattern = re.compile(form.format(f"({_NUMBER.pattern})"))
            found = [pattern.fullmatch(str(cell)) for cell in cells]
            if any(found):
                blanks = [None] * (len(suffixes) - 1)
                rows = [match.groups() if match else (cell, *blanks) for match, cell in zip(found, cells, strict=True)]
                columns.append(pd.DataFrame(rows, cells.index, [f"{title}{suffix}" for suffix in suffixes]))
                break
        else:
            columns.append(cells.to_frame())
    return pd.concat(columns, axis=1) if columns else table


def write_latex(path: Path, table: pd.DataFrame, caption: str) -> None:
    r"""Write a LaTeX `table` environment to `\input`. It needs the packages booktabs and graphicx."""
    cells = [[str(cell) for cell in row] for row in table.itertuples(index=False)]
    is_wide = [any(len(row[column]) > _WIDE for row in cells) for column in range(table.shape[1])]
    wrapped = rf"p{{{0.55 / max(sum(is_wide), 1):.2f}\linewidth}}"
    header, *rows = (" & ".join(map(_escaped, row)) + r" \\" for row in [list(table.columns), *cells])
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{_escaped(caption)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",  # it shrinks only a table that is too wide
        rf"\begin{{tabular}}{{{''.join(wrapped if wide else 'l' for wide in is_wide)}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table}",
    ]
    write_text(path, "\n".join(lines) + "\n")


def _escaped(text: object) -> str:
    return printable(str(text)).replace("--", "-\0-").translate(_LATEX).replace("\0", "{}")  # two hyphens are no dash


def _inert(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    text = "\t".join(map(printable, cell.split("\t")))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text) else text
