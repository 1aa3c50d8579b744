"""The .npz file that caches the predictions of a dataset's cue models. It is read one cue at a time."""

import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from benchtool import files
from benchtool.cues.association import CuePredictions, CueValues
from benchtool.scoring.encodings import Encoding, IndicatorEncoding

PREDICTION_FILE_VERSION = 2
"""Increment it when the layout changes."""


class CuePredictionSet(NamedTuple):
    predictions: Sequence[CuePredictions]
    skipped: dict[str, str]
    """The reason for each cue of the clips that could not be measured."""


class _CueRecord(msgspec.Struct):
    """The fields of `CuePredictions` that are not arrays."""

    name: str
    kind: str
    about: str
    predicts: bool
    from_source: bool
    value_names: Sequence[str]
    encoding_count: int


class _Header(msgspec.Struct):
    cue_count: int
    skipped: dict[str, str]


class _StoredPredictions(Sequence[CuePredictions]):
    """Each access reads the cue from the file, so that a large dataset's cues are never all in memory."""

    def __init__(self, path: Path, cue_count: int) -> None:
        self._path, self._indices = path, range(cue_count)

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        prefix = f"{self._indices[index]}/"
        with np.load(self._path) as archive:
            arrays = {name.removeprefix(prefix): archive[name] for name in archive if name.startswith(prefix)}
        record = msgspec.json.decode(arrays["record"].tobytes(), type=_CueRecord)
        return CuePredictions(
            *(record.name, record.kind, record.about, record.predicts, arrays["outputs"]),
            values=CueValues(arrays["values"], record.value_names) if "values" in arrays else None,
            encodings=[_decode_encoding(arrays, f"encoding_{n}") for n in range(record.encoding_count)],
            strata=arrays["strata"].astype(np.intp),
            from_source=record.from_source,
        )


def write_prediction_set(path: Path, predictions: Iterable[CuePredictions], skipped: dict[str, str]) -> None:
    """Write each of `predictions` as it is produced. Compressing them would take longer than fitting them."""
    with files.write_atomically(path) as partial_path, zipfile.ZipFile(partial_path, "w") as archive:

        def write_array(name: str, values: np.ndarray) -> None:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, _narrow_integers(values))

        cue_count = 0
        for cue in predictions:
            for name, values in _encode_cue(cue).items():
                write_array(f"{cue_count}/{name}", values)
            cue_count += 1
        write_array("header", _encode_record(_Header(cue_count, skipped)))


def read_prediction_set(path: Path) -> CuePredictionSet:
    with np.load(path) as archive:
        header = msgspec.json.decode(archive["header"].tobytes(), type=_Header)
    return CuePredictionSet(_StoredPredictions(path, header.cue_count), header.skipped)


def _encode_cue(cue: CuePredictions) -> dict[str, Any]:
    value_names = cue.values.names if cue.values else ()
    record = _CueRecord(
        cue.name, cue.kind, cue.about, cue.predicts, cue.from_source, value_names, len(cue.encodings)
    )
    arrays = {"record": _encode_record(record), "outputs": cue.outputs, "strata": cue.strata}
    if cue.values:
        arrays["values"] = cue.values.array
    for number, encoding in enumerate(cue.encodings):
        name = f"encoding_{number}"
        if isinstance(encoding, IndicatorEncoding):
            arrays |= {
                f"{name}_{key}": np.asarray(getattr(encoding.matrix, key))
                for key in ("indices", "indptr", "shape")
            }
            arrays[name] = encoding.rows
        else:
            arrays[name] = encoding
    return arrays


def _decode_encoding(arrays: dict[str, np.ndarray], name: str) -> Encoding:
    if f"{name}_shape" not in arrays:
        return arrays[name].astype(np.intp) if arrays[name].ndim == 1 else arrays[name]
    from scipy import sparse

    indices, indptr, shape = (arrays[f"{name}_{key}"] for key in ("indices", "indptr", "shape"))
    matrix = sparse.csr_array((np.ones(len(indices), np.float32), indices, indptr), tuple(shape.tolist()))
    return IndicatorEncoding(matrix, arrays[name].astype(np.intp))


def _encode_record(record: msgspec.Struct) -> np.ndarray:
    return np.frombuffer(msgspec.json.encode(record), np.uint8)


def _narrow_integers(values: np.ndarray) -> np.ndarray:
    """Signed integers, of which none is below -1, in the smallest signed type that holds them."""
    if values.dtype.kind != "i":
        return values
    return values.astype(np.min_scalar_type(-1 - int(values.max(initial=0))))
