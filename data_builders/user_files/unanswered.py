"""Read rows that have inputs and need no answers, so that a model can be asked for those."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from data_builders.user_files import tables
from data_builders.user_files.columns import TRAINING_LIMITS, Columns, variable_for
from data_builders.user_files.left_out import LeftOut, Unusable
from data_builders.user_files.pairs import Pair
from data_builders.user_files.reader import as_mapping, records_of, usable_rows
from data_builders.user_files.rows import conversation_in
from data_builders.user_files.sheets import Unclear

OUTPUT, STATUS, RAW = "output", "output_status", "output_raw"  # the columns that a reply adds
_GIVEN = "given_"  # before the name of a column that holds answers already
_UNKNOWN = "?"  # a row cannot be read without an answer

Records = dict[str, dict[str, Any]]  # by their places, in the file's order


class _Inputs(Columns):
    """Columns of which only the input has to be there."""

    keeps_every_column = True

    def positions(self, header: Sequence[object], where: str = "it") -> list[int]:
        return [self._reading(header, where)._input_position(header) or 0] * 2

    def _readings(self, header: Sequence[object]) -> list[Columns]:
        return list({each.input: each for each in super()._readings([*header, OUTPUT])}.values())

    def _missing(self, header: Sequence[object], where: str, wanted: Sequence[str] = ()) -> Unusable:
        fault = super()._missing(header, where, self.shown[:1] or [self.input])
        return Unusable(fault.reason, f"{fault} Add the header `input`. `predict` also takes --input_column.")


def read_unanswered(
    source: tables.Source, columns: Columns, options: tables.Options, left_out: LeftOut
) -> tuple[Records, list[Pair]]:
    """Return every record, in a form that `train` reads once it has an `output`, and the rows that can be asked."""
    inputs, records, askable = _Inputs(**vars(replace(columns, _shapes={}))), Records(), []
    for where, given in records_of(source, inputs, options):
        try:
            if (record := as_mapping(given, where, inputs)) is None:
                continue
            records[where] = {name: cell.value if isinstance(cell, Unclear) else cell for name, cell in record.items()}
            record = inputs.with_nested(record, where)
            key = inputs.shape_of(tuple(record), conversation_in(record, inputs), where).input
        except Unusable as fault:
            records.setdefault(where, {})
            left_out.add(fault, where)
            continue
        answers = [name for name in record if name != key and _holds_answers(name, key, columns)]
        askable.append((where, _renamed(record, answers) | {OUTPUT: _UNKNOWN}))
        records[where] = _renamed(records[where], answers)
        if key and _is_found_only_by_its_name(key, columns):
            others = [name for name in records[where] if variable_for(name) == "input"]
            records[where] = _renamed(records[where], others) | {"input": record[key]}
    if not (rows := usable_rows(askable, columns, options.input_prefix, left_out)):
        raise left_out.as_error()
    return records, rows


def read_prompts(path: str, left_out: LeftOut) -> list[Pair]:
    """Return the rows of a file of prompts, to be sent as they are."""
    columns, options = Columns("input", "output", limits=TRAINING_LIMITS), tables.Options(input_prefix="")
    with tables.naming(path):
        return read_unanswered(path, columns, options, left_out)[1]


@lru_cache(maxsize=4096)  # every row asks it of the same few columns
def _holds_answers(name: str, input_name: str | None, columns: Columns) -> bool:
    """Return whether `train` could take this column for the answers, or for a verdict on them."""
    is_answer = variable_for(name) in (STATUS, RAW, "label") or columns.has_both([input_name, name])
    return variable_for(name) == OUTPUT or (is_answer and not columns.is_shown(name))


def _is_found_only_by_its_name(key: str, columns: Columns) -> bool:
    """Return whether the user has named this input column, which `train` would then need to be told too."""
    return columns.is_input(key) and variable_for(key) != "input" and not columns.is_shown(key)


def _renamed(record: Mapping[str, Any], answers: Collection[str]) -> dict[str, Any]:
    def free_name(name: str) -> str:
        return free_name(_GIVEN + name) if name in record else name

    return {free_name(name) if name in answers else name: cell for name, cell in record.items()}
