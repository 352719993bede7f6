"""Read tables whose cells have types: Parquet files, datasets and DataFrames. A cell becomes what its owner sees."""

import json
from collections.abc import Iterable, Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from data_builders.errors import TaskDescError, first_line
from data_builders.user_files.columns import Columns, variable_for
from data_builders.user_files.rows import NESTED

_BATCH = 32  # rows. One long cell may stand for all of a column's.


def parquet_records(path: Path, columns: Columns) -> Iterator[dict[str, Any]]:
    """Yield a Parquet file's rows, once their number and size are known to be within the limits."""
    try:
        with pq.ParquetFile(path) as file:
            columns.limits.check_rows(file.metadata.num_rows)
            columns.limits.check_size(
                sum(file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups))
            )
            names, used = file.schema_arrow.names, None
            if columns.has_both(names) and not columns.keeps_every_column:
                needed = [names[at] for at in columns.positions(names)]
                used = [
                    name
                    for name, kind in zip(names, file.schema_arrow.types, strict=True)
                    if name in needed or variable_for(name) in NESTED or columns.is_shown(name) or _is_plain(kind)
                ]
            # A repeated cell is stored once, so the file's own sizes can be far too low.
            for size in accumulate(batch.nbytes for batch in file.iter_batches(_BATCH, columns=used)):
                columns.limits.check_size(size)
            rows = (row for batch in file.iter_batches(_BATCH, columns=used) for row in batch.to_pylist())
            yield from decoded(rows, file.schema_arrow)
    except (pa.ArrowException, OSError) as error:
        raise TaskDescError(f"it is not a whole Parquet file. {first_line(error)}") from error


def _is_plain(kind: pa.DataType) -> bool:
    """Rule out images, embeddings and times, which are costly to read or may not fit Python's types."""
    is_bytes = pa.types.is_binary(kind) or pa.types.is_large_binary(kind)
    return not (is_bytes or pa.types.is_nested(kind) or pa.types.is_temporal(kind))


def records_in_memory(table: Any) -> Iterable[Any]:
    """Return the rows of a `Dataset`, a DataFrame, or a list of records."""
    if getattr(table, "features", None) is not None and hasattr(table, "with_format"):
        if getattr(table, "format", {}).get("type") == "custom":  # its transform makes the rows
            return table
        return decoded(table.with_format(None), table.features.arrow_schema)
    if hasattr(table, "iloc") and hasattr(table, "columns"):
        if not table.columns.is_unique:
            raise TaskDescError("it has two columns of one name. Rename one of them.")
        # `astype(object)` would widen a float32, while `array` yields each cell in its own type.
        rows = zip(*(table[name].array for name in table.columns), strict=True)
        gaps = table.isna().to_numpy()
        return (
            {
                name: None if is_gap else _native(cell)
                for name, cell, is_gap in zip(table.columns, row, gap, strict=True)
            }
            for row, gap in zip(rows, gaps, strict=True)
        )
    if isinstance(table, list | tuple):
        return table
    raise TaskDescError(f"it is a {type(table).__name__}. Give a path, a DataFrame, one split's Dataset, or a list.")


def decoded(records: Iterable[dict[str, object]], schema: pa.Schema) -> Iterator[dict[str, Any]]:
    """Yield the records with their class labels as names, and with float32's 0.1 as 0.1."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    types = dict(zip(schema.names, schema.types, strict=True))
    for record in records:
        yield {key: _decoded(cell, types.get(key, pa.null()), features.get(key)) for key, cell in record.items()}


def _decoded(cell: object, kind: pa.DataType, feature: object) -> Any:
    feature = feature if isinstance(feature, dict) else {}
    if isinstance(cell, list) and hasattr(kind, "value_type"):
        return [without_gaps(_decoded(item, kind.value_type, feature.get("feature"))) for item in cell]
    if isinstance(cell, dict) and pa.types.is_struct(kind):
        return {field.name: _decoded(cell.get(field.name), field.type, feature.get(field.name)) for field in kind}
    if isinstance(cell, int) and feature.get("_type") == "ClassLabel":
        return feature["names"][cell] if 0 <= cell < len(feature["names"]) else None  # -1 is no label
    if cell is not None and pa.types.is_floating(kind):
        return _native(kind.to_pandas_dtype()(cell))
    return cell


def without_gaps(value: object) -> Any:
    """Drop the nulls with which a table gives each message, call and tool the keys of all the others."""
    if isinstance(value, dict):
        return {key: without_gaps(item) for key, item in value.items() if item is not None}
    return list(map(without_gaps, value)) if isinstance(value, list) else value


def _native(cell: object) -> Any:
    if isinstance(cell, np.ndarray):
        return [without_gaps(_native(item)) for item in cell]
    if isinstance(cell, dict):
        return {key: _native(item) for key, item in cell.items()}
    if isinstance(cell, np.floating):
        return float(str(cell))  # the shortest decimal that gives this number
    return cell.item() if isinstance(cell, np.generic) else cell
