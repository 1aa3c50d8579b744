"""What every result has in Python: JSON, a DataFrame, and a short form for the prompt and for notebooks."""

import html
from typing import TYPE_CHECKING, Any

from benchtool.files import to_json_value

if TYPE_CHECKING:
    import pandas as pd


class Result:
    """A subclass gives `describe`, `to_rows` and `to_dict`. As a dataclass, it sets `repr=False`."""

    def describe(self) -> str:
        """The answer, in a sentence."""
        raise NotImplementedError

    def to_rows(self) -> list[dict[str, Any]]:
        """The main table, as a dictionary for each row."""
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """The fields of `to_json`, with paths, tuples and NaN unconverted."""
        raise NotImplementedError

    def to_json(self) -> dict[str, Any]:
        """What the command prints with --json, in types that `json.dumps` accepts."""
        return to_json_value(self.to_dict())

    def to_frame(self) -> "pd.DataFrame":
        """The main table, as a pandas DataFrame."""
        import pandas as pd

        return pd.DataFrame(self.to_rows())

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.describe()[:400]}>"

    def _repr_html_(self) -> str:
        table = self.to_frame().to_html(max_rows=30, max_cols=16, index=False, na_rep="", border=0)
        return f"<p>{html.escape(self.describe())}</p>\n{table}"
