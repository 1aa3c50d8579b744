"""The options for reading a table, and the assignment of its columns to roles such as text and label."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from benchtool.datasets.readers.clips import is_media
from benchtool.datasets.table_formats import INDEX_COLUMN
from benchtool.datasets.tables import (
    InputTable,
    MissingColumnError,
    Tabular,
    normalize_column_name,
    read_table,
)
from benchtool.errors import BenchtoolError, format_list
from benchtool.files import DecodingError

NONE = "none"
"""The option value which states that the table has no column for a role."""

_DEFAULT_COLUMNS = {
    "text": (
        "text",
        "utterance",
        "sentence",
        "transcript",
        "tweet",
        "review",
        "comment",
        "headline",
        "transcription",
    ),
    "label": ("label", "labels", "target", "class", "y", "gold_label"),
}
_LABEL_COLUMN_SUGGESTIONS = (
    "sarcasm",
    "sarcastic",
    "is_sarcastic",
    "emotion",
    "sentiment",
    "stars",
    "rating",
    "score",
)
_ENCODINGS = ["cp1252", "gb18030", "utf_16", "shift_jis", "cp949", "big5", "cp1251", "cp1256"]
ROLES = ("id", "text", "label", "media", "split", "context", "start", "end")

type Roles = dict[str, list[str]]
"""The columns for each role: at most one, except that `id` can have several.

An export also has the roles `video` and `generated`.
"""


@dataclass(frozen=True)
class Columns:
    """How to read a dataset. The dataset stores each option until it is passed again.

    Args:
        id: The column of ids, or several as "a,b". Without one, an item's id is its row number when it was
            first read, from 0.
        text, label, media, split, context, start, end: The column for each role, if not the default.
            "none" means that there is no such column, and is invalid for `label`.
            All other columns are metadata.
        task: "auto", "classification" or "regression".
        group: The column of groups, such as videos. Folds never divide a group, and intervals count groups.
        language: The text's language, as a code such as "de".
        transcript: Whether brackets hold stage directions. By default they do if the table has media.
        encoding: For a text file that is not UTF-8, such as "gb18030".
        unlabelled: The label that marks an item as having none, such as "-1", or "empty".
        split_kind: "parts" if the numbers 0, 1, 2 in `split` mean train, valid, test; or "folds".
        group_numbering: "restart" if each file or episode numbers its own groups; "shared" if an equal number
            is the same group.
        part_files: For a directory, the files to read, as "train=a.csv,test=b-*.csv".

    Example:
        benchtool.prepare("reviews.csv", columns=benchtool.Columns(label="stars", task="regression"))
    """

    id: str | None = None
    text: str | None = None
    label: str | None = None
    media: str | None = None
    split: str | None = None
    context: str | None = None
    task: str | None = None
    start: str | None = None
    end: str | None = None
    group: str | None = None
    language: str | None = None
    transcript: bool | None = None
    encoding: str | None = None
    unlabelled: str | None = None
    split_kind: str | None = None
    group_numbering: str | None = None
    part_files: str | None = None

    def get_explicit_options(self) -> dict[str, Any]:
        """Return the options that are not None, by name."""
        return {name: value for name, value in asdict(self).items() if value is not None}


BUILT_IN_DATASET_OPTIONS = ("group", "language")
"""The options that also apply to built-in datasets."""


def open_table(source: Tabular, columns: Columns, is_labelled: bool = True) -> tuple[InputTable, Roles]:
    """Read `source` and assign its columns to roles. The label column is required if `is_labelled`."""
    explicit_columns = {role: name for role in ROLES if (name := getattr(columns, role)) not in (None, role)}
    roles = {
        role: []
        if name == NONE
        else [normalize_column_name(part) for part in name.split("," if role == "id" else "\n")]
        for role, name in explicit_columns.items()
    }
    if not is_labelled:
        roles["label"] = []
    elif columns.label == NONE:
        raise BenchtoolError("A dataset needs a label column, and label is 'none'. Name the column.")
    required_columns = [name for names in roles.values() for name in names]
    # The header row is the first that has all `required_columns` and any of `header_markers`.
    header_markers: tuple[str, ...] = ()
    if "label" not in roles:
        header_markers = _DEFAULT_COLUMNS["label"]
    elif not required_columns:
        header_markers = ("id", *_DEFAULT_COLUMNS["text"])
    try:
        table = read_table(source, required_columns, one_of=header_markers, encoding=columns.encoding)
    except DecodingError as error:
        raise _suggest_encoding(error, Path(str(source)), columns, is_labelled) from error
    except MissingColumnError as error:
        raise _suggest_label_column(error, source, columns, required_columns) from None
    candidates = _DEFAULT_COLUMNS | ({} if columns.media else {"media": _list_media_candidates(table)})
    for role in ROLES:
        default_columns = [
            name
            for name in candidates.get(role, (role,))
            if name in table.columns and name not in required_columns
        ]
        roles.setdefault(role, default_columns[:1])
    if (
        not roles["text"]
        and "text" not in explicit_columns
        and (prose_columns := _list_prose_columns(table, roles))
    ):
        raise BenchtoolError(
            f"{table.path} has no column 'text'. Name the one that holds it "
            f"({format_list(prose_columns)}), or 'none'.",
            add=["--text-column", prose_columns[0]],
        )
    if not roles["id"] and "id" not in explicit_columns and INDEX_COLUMN in table.columns:
        roles["id"] = [INDEX_COLUMN] * (len({row[INDEX_COLUMN] for row in table.rows}) == len(table.rows))
    return table, roles


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")


def is_metadata_table(path: Path) -> bool:
    """Whether `path` is the table of an audiofolder."""
    return path.stem.lower() == "metadata" and is_table(path)


def _list_media_candidates(table: InputTable) -> tuple[str, ...]:
    """The default media columns in order of preference: `Audio` cells, `media`, an audiofolder's names."""
    names = [name for name in table.columns if is_metadata_table(table.path) and name.endswith("file_name")]
    path_columns = [name for name in names if any(is_media(Path(row[name])) for row in table.rows)]
    return (*table.media_columns, "media", *path_columns)


def _suggest_encoding(
    error: DecodingError, path: Path, columns: Columns, is_labelled: bool
) -> BenchtoolError:
    """Add the detected encoding to `error` as a suggestion. Detection is too unreliable to apply."""
    import charset_normalizer

    detected = charset_normalizer.from_path(path.expanduser(), cp_isolation=_ENCODINGS).best()
    if not detected or columns.encoding:
        advice = "Or name its encoding, such as gb18030 for Chinese or cp1252 for Western Windows."
        return BenchtoolError(f"{error} {advice}", add=["--encoding", "NAME"])
    required_options = _list_required_options(path, replace(columns, encoding=detected.encoding), is_labelled)
    advice = f"Or name its encoding, which seems to be {detected.encoding}."
    return BenchtoolError(f"{error} {advice}", add=["--encoding", detected.encoding, *required_options])


def _suggest_label_column(
    error: MissingColumnError, source: Tabular, columns: Columns, required_columns: Sequence[str]
) -> BenchtoolError:
    """Add a `--label-column` suggestion to `error` if only the label column is missing."""
    if not set(required_columns) <= set(error.header) or len(error.header) < 2:
        return error
    label_column = next((name for name in _LABEL_COLUMN_SUGGESTIONS if name in error.header), None)
    required_options = (
        _list_required_options(source, replace(columns, label=label_column), True) if label_column else ()
    )
    return BenchtoolError(
        f"{error} Name the column of labels.",
        add=["--label-column", label_column or "NAME", *required_options],
    )


def _list_required_options(source: Tabular, columns: Columns, is_labelled: bool) -> Sequence[str]:
    """List the options that `source` still requires with `columns`, so that one error names them all."""
    try:
        open_table(source, columns, is_labelled)
    except BenchtoolError as error:
        return error.add
    return ()


def _list_prose_columns(table: InputTable, roles: Roles) -> list[str]:
    """List the columns without a role whose cells resemble sentences."""
    sample_rows, role_columns = table.rows[:200], {name for names in roles.values() for name in names}

    def is_prose(cell: str) -> bool:
        return cell.count(" ") >= 2 or (not cell.isascii() and len(cell) > 5)

    return [
        name
        for name in table.columns
        if name not in role_columns
        and 2 * len({row[name] for row in sample_rows if is_prose(row[name])}) > len(sample_rows)
    ]
