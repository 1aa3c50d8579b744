"""Write rows as CSV, JSON lines or Parquet. Column types are spelled as in a dataset card."""

import json
from collections.abc import Iterable, Mapping
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from benchtool import files
from benchtool.datasets.tables import write_table

type ColumnType = dict[str, Any]
type Rows = Iterable[list[Any]]

TEXT_TYPE = {"dtype": "string"}
AUDIO_TYPE = {"dtype": "audio"}
MATRIX_TYPE = {"list": {"list": "float32"}}
FLAGS_TYPE = {"list": "bool"}

_ROW_GROUP_SIZE, _AUDIO_ROW_GROUP_SIZE = 500, 100


def write_rows(path: Path, types: Mapping[str, ColumnType], rows: Rows) -> None:
    """Write `rows` in the format of the suffix of `path`."""
    {".csv": _write_csv, ".jsonl": _write_json_lines, ".parquet": _write_parquet}[path.suffix](
        path, types, rows
    )


def _encode_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=np.ndarray.tolist)


def _write_csv(path: Path, types: Mapping[str, ColumnType], rows: Rows) -> None:
    cells = (
        [_encode_json(cell) if isinstance(cell, list | tuple | np.ndarray) else cell for cell in row]
        for row in rows
    )
    write_table(path, list(types), cells)


def _write_json_lines(path: Path, types: Mapping[str, ColumnType], rows: Rows) -> None:
    with files.write_atomically(path) as partial_path, partial_path.open("w", encoding="utf-8") as file:
        file.writelines(_encode_json(dict(zip(types, row, strict=True))) + "\n" for row in rows)


def _write_parquet(path: Path, types: Mapping[str, ColumnType], rows: Rows) -> None:
    """The schema's metadata declares the `Audio` and `ClassLabel` columns, as `datasets` does."""
    import pyarrow as pa
    import pyarrow.parquet

    converted = {name: _convert_type(column_type) for name, column_type in types.items()}
    features = {name: feature for name, (_, feature) in converted.items()}
    schema = pa.schema(
        [(name, arrow_type) for name, (arrow_type, _) in converted.items()],
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    with (
        files.write_atomically(path) as partial_path,
        pyarrow.parquet.ParquetWriter(partial_path, schema, compression="zstd") as file,
    ):
        for row_group in batched(
            rows, _AUDIO_ROW_GROUP_SIZE if AUDIO_TYPE in types.values() else _ROW_GROUP_SIZE
        ):
            cells = (
                [list(cell.astype("f4")) if isinstance(cell, np.ndarray) else cell for cell in column]
                for column in zip(*row_group, strict=True)
            )
            file.write_table(pa.table(dict(zip(types, cells, strict=True)), schema))


def _convert_type(column_type: Any) -> tuple[Any, dict[str, Any]]:
    """The Arrow type of a card's type, and the feature that `datasets` stores in a schema for it."""
    import pyarrow as pa

    match column_type:
        case {"dtype": dtype}:
            return _convert_type(dtype)
        case {"list": element_type}:
            arrow_type, feature = _convert_type(element_type)
            return pa.list_(arrow_type), {"_type": "Sequence", "feature": feature}
        case {"class_label": {"names": names}}:
            return pa.int64(), {"_type": "ClassLabel", "names": list(names.values())}
        case "audio":
            return pa.struct({"bytes": pa.binary(), "path": pa.string()}), {"_type": "Audio"}
        case _:
            return pa.type_for_alias(column_type), {"_type": "Value", "dtype": column_type}
