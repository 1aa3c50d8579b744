"""The authors, licence and address of a release."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from benchtool.errors import BenchtoolError


@dataclass(frozen=True)
class Publication:
    """The parameters of `release` that only its publisher knows. They are validated on construction."""

    authors: tuple[str, ...] = ()
    license: str | None = None
    url: str | None = None

    def __post_init__(self) -> None:
        if not all(author.strip() for author in self.authors):
            raise BenchtoolError(f"authors must be non-empty names, got {list(self.authors)!r}.")
        if self.license is not None and not self.license.strip():
            raise BenchtoolError(f"license must be a name or a URL, got {self.license!r}.")
        if self.url is not None and not _is_web_url(self.url):
            raise BenchtoolError(f"url must be an http or https address without spaces, got {self.url!r}.")

    @property
    def missing_options(self) -> list[str]:
        """The options of `release` that were omitted. Croissant requires a value for each."""
        values = {"--author": self.authors, "--license": self.license, "--url": self.url}
        return [option for option, value in values.items() if not value]


def _is_web_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
    except ValueError:
        return False
    has_invalid_character = any(character.isspace() or character in '<>{}"\\' for character in text)
    return parts.scheme in ("http", "https") and bool(parts.hostname) and not has_invalid_character
