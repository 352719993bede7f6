"""`summary.md`: an audit's answer and verdicts, for a pull request."""

import re
from collections.abc import Sequence

from data_builders.cards import escaped, markdown_table
from data_builders.terminal import printable
from hf_taskdesc.reporting.sections import Table

_MOST_ROWS = 100  # a comment on GitHub holds 65,536 characters
# GitHub would notify @someone, and make links of #12 and of addresses. A word joiner prevents that, and is not seen.
_LIVE = re.compile(r"[@#](?=\w)|:(?=//)|\bwww(?=\.)")


def summary(
    title: str, answer: Sequence[str], warnings: Sequence[str], tables: Sequence[Table], notes: Sequence[str]
) -> str:
    """Users' text is shown as it is."""
    parts = [f"### {escaped(title)}", f"**{escaped(' '.join(answer))}**"]
    parts += [f"> Warning: {escaped(warning)}" for warning in warnings]
    for table in tables:
        cells = table.cells.head(_MOST_ROWS)
        more = f", the first {_MOST_ROWS} of {len(table.cells):,} rows" if len(table.cells) > _MOST_ROWS else ""
        parts += [f"{escaped(table.caption)}{more}:", markdown_table(list(cells.columns), cells.to_numpy())]
    parts.append("\n".join(f"- {escaped(note)}" for note in notes))
    return _LIVE.sub("\\g<0>\u2060", printable("\n\n".join(parts))) + "\n"
