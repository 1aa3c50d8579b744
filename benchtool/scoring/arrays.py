"""Operations on arrays with many rows and few columns.

Results are column-major. NumPy reduces over the short axes of such arrays many times faster.
"""

import numpy as np


def take_rows(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`values[rows]`, where `rows` holds indices or is a boolean mask."""
    if rows.dtype == bool:
        rows = np.flatnonzero(rows)
    return (
        values.T.take(rows, axis=-1).T
        if values.flags.f_contiguous
        else np.asfortranarray(values.take(rows, axis=0))
    )


def renumber_codes(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique(codes, return_inverse=True)` for integers. It does not sort them if their range is small."""
    if not len(codes) or int(codes.max()) - (minimum := int(codes.min())) > 4 * len(codes):
        return np.unique(codes, return_inverse=True)
    offsets = codes.astype(np.intp, copy=False) - minimum
    is_used = np.bincount(offsets) > 0
    return np.flatnonzero(is_used) + minimum, (is_used.cumsum() - 1).take(offsets)


def split_rows_by_code(codes: np.ndarray) -> list[np.ndarray]:
    """For each code from 0 to the maximum, its rows. The time grows with the number of codes."""
    return [np.flatnonzero(codes == code) for code in range(codes.max() + 1)]
