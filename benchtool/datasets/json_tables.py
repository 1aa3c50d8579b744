"""The records of a JSON table: JSON lines, an array of objects, or an object that is keyed by id."""

import io
import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from benchtool import files
from benchtool.errors import BenchtoolError, format_list

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")

type Record = dict[str, object]


def read_json_records(path: Path, encoding: str | None) -> list[Record]:
    content = files.read_text(path, encoding)
    is_array = content.lstrip().startswith("[")
    if not is_array and (records := _parse_keyed_object(path, content)):
        return records
    records = []
    for line, text in enumerate([content] if is_array else io.StringIO(content, newline=None), 1):
        try:
            parsed = json.loads(text) if text.strip() else {}
            records += [dict(record.items()) for record in (parsed if is_array else [parsed])]
        except (ValueError, AttributeError, RecursionError) as error:
            if is_array:
                raise BenchtoolError(f"{path} is not a JSON array of objects.") from error
            raise BenchtoolError(
                f"{path}, row {line} is not a JSON object. Expected an object on each line, an array of "
                "objects, or one object that maps each id to an object."
            ) from error
    return records


def _parse_keyed_object(path: Path, content: str) -> list[Record] | None:
    """The records of one object whose values are all objects. None for any other content."""
    last_keys: list[str] = []

    def build_object(pairs: list[tuple[str, Any]]) -> Record:
        last_keys[:] = (key for key, _ in pairs)
        return dict(pairs)

    try:
        parsed = json.loads(content, object_pairs_hook=build_object)
    except (ValueError, RecursionError) as error:
        if re.match(r"\s*\{[ \t]*[\r\n]", content):  # An indented object is not JSON lines.
            raise BenchtoolError(f"{path} is not valid JSON: {error}.") from error
        return None
    if not isinstance(parsed, dict) or not all(isinstance(value, dict) for value in parsed.values()):
        return None
    # The outermost object is the last to be built.
    if repeated_keys := [key for key, count in Counter(last_keys).items() if count > 1]:
        raise BenchtoolError(f"{path} has the key {format_list(map(repr, repeated_keys))} more than once.")
    inner_keys = dict.fromkeys(key for value in parsed.values() for key in value)
    if all(key.isdecimal() for key in inner_keys):  # pandas' to_json maps each column to its cells by index.
        return [{"": key} | {name: cells.get(key) for name, cells in parsed.items()} for key in inner_keys]
    has_own_ids = any(str(record.get("id", key)) != key for key, record in parsed.items())
    return [
        record | {"id": key} | ({"record_id": record.get("id")} if has_own_ids else {})
        for key, record in parsed.items()
    ]
