"""Parquet files, Arrow streams and `datasets.Dataset` objects, read a batch at a time.

Embedded files are replaced by their names as each batch is read, so that they are never all in memory.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from benchtool.datasets.media_cells import CellSource, format_file_cell, is_file_cell, is_media_cell
from benchtool.errors import BenchtoolError

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

ARROW_SUFFIXES = (".parquet", ".arrow")

_BATCH_SIZE, _FILE_BATCH_SIZE = 8192, 16
"""Rows in a batch, for a table without and with embedded files."""


class ArrowTable(NamedTuple):
    frame: "pd.DataFrame"
    class_names: dict[str, list[str]]
    """The names of each `ClassLabel` column, whose cells in `frame` are indices."""
    media_columns: dict[str, CellSource]


def is_hub_dataset(value: object) -> bool:
    """Whether `value` is a `datasets.Dataset` or an `IterableDataset`, without importing `datasets`."""
    return hasattr(type(value), "features") and hasattr(value, "with_format")


def is_hub_dataset_dict(value: object) -> bool:
    """Whether `value` is a `datasets.DatasetDict`, or another mapping from split names to datasets."""
    return isinstance(value, Mapping) and bool(value) and all(map(is_hub_dataset, value.values()))


def read_arrow_table(source: Any, max_bytes: int) -> ArrowTable:
    """Read a path or a `datasets.Dataset`. `max_bytes` limits its size without the embedded files."""
    import pandas as pd
    import pyarrow as pa

    with _translate_errors(source):
        schema = _read_schema(source)
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
        features = {
            name: feature
            for name, feature in (features.get("features") or {}).items()
            if isinstance(feature, dict) and name in schema.names
        }
        media_names = {name for name in features if features[name].get("_type") in ("Audio", "Video")}
        file_names = [field.name for field in schema if _can_hold_files(field.type)]
        for name in file_names:
            schema = schema.set(schema.get_field_index(name), pa.field(name, pa.string()))
        batches, size = [schema.empty_table()], 0
        for batch in _iterate_batches(source, _FILE_BATCH_SIZE if file_names else _BATCH_SIZE):
            columns = dict(zip(batch.schema.names, batch.columns, strict=True))
            for name in file_names:
                cells = columns[name].to_pylist()
                if name not in media_names and any(map(is_media_cell, cells)):
                    media_names.add(name)
                columns[name] = pa.array(map(_format_cell, cells), pa.string())
            batches.append(pa.table(columns, schema))
            if (size := size + batches[-1].nbytes) > max_bytes:
                raise ValueError(f"without embedded files, it exceeds the limit of {max_bytes:,} bytes")
        return ArrowTable(
            pa.concat_tables(batches).to_pandas(types_mapper=pd.ArrowDtype),
            {
                name: list(map(str, feature["names"]))
                for name, feature in features.items()
                if feature.get("_type") == "ClassLabel"
            },
            {name: partial(_iterate_cells, source, name) for name in file_names if name in media_names},
        )


@contextmanager
def _translate_errors(source: Any) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, OSError, OverflowError, ValueError, KeyError, TypeError) as error:
        if not isinstance(source, Path):
            raise BenchtoolError(f"The Dataset is not readable: {error}") from error
        file_format = "Parquet" if source.suffix.lower() == ".parquet" else "Arrow stream"
        raise BenchtoolError(f"{source} is not a readable {file_format} file: {error}") from error


def _read_schema(source: Any) -> "pa.Schema":
    import pyarrow as pa
    import pyarrow.parquet

    if not isinstance(source, Path):
        if not hasattr(source, "num_rows"):
            raise TypeError("it is an IterableDataset. Load it without streaming=True.")
        return source.features.arrow_schema
    with pa.memory_map(str(source)) as file:
        is_parquet = source.suffix.lower() == ".parquet"
        return pyarrow.parquet.read_schema(file) if is_parquet else pa.ipc.open_stream(file).schema


def _iterate_batches(source: Any, batch_size: int) -> Iterator["pa.RecordBatch | pa.Table"]:
    import pyarrow as pa
    import pyarrow.parquet

    if not isinstance(source, Path):
        yield from source.with_format("arrow").iter(batch_size)
    elif source.suffix.lower() == ".parquet":
        # With a buffer, pyarrow reads a page at a time and not a whole row group.
        with pyarrow.parquet.ParquetFile(source, buffer_size=2**20, pre_buffer=False) as file:
            yield from file.iter_batches(batch_size, use_threads=False)
    else:
        with pa.memory_map(str(source)) as file:
            for batch in pa.ipc.open_stream(file):
                yield from (batch.slice(start, batch_size) for start in range(0, len(batch), batch_size))


def _iterate_cells(source: Any, column: str) -> Iterator[object]:
    with _translate_errors(source):
        for batch in _iterate_batches(source, _FILE_BATCH_SIZE):
            yield from batch[column].to_pylist()


def _can_hold_files(data_type: "pa.DataType") -> bool:
    import pyarrow as pa

    fields = [data_type.field(index) for index in range(data_type.num_fields)]
    return (
        data_type in (pa.binary(), pa.large_binary(), pa.binary_view())
        or (pa.types.is_struct(data_type) and is_file_cell({field.name: None for field in fields}))
        or any(_can_hold_files(field.type) for field in fields)
    )


def _format_cell(cell: object) -> str | None:
    """Some writers store text as plain binary, so bytes that are valid UTF-8 and not media are text."""
    if isinstance(cell, bytes) and not is_media_cell(cell) and "\ufffd" not in cell.decode(errors="replace"):
        return cell.decode()
    if is_file_cell(cell):
        return format_file_cell(cell)
    return None if cell is None else json.dumps(cell, ensure_ascii=False, default=_format_nested_value)


def _format_nested_value(value: object) -> str:
    return format_file_cell(value) if isinstance(value, bytes) else str(value)
