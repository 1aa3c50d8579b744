"""A release's metadata in Croissant 1.0, the format that dataset hubs and search engines read."""

import datetime
import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from benchtool.datasets.corpus import Corpus
from benchtool.datasets.layout import CUTS_FILE, WORDS_FILE
from benchtool.publishing import citations
from benchtool.publishing.publication import Publication

_TERMS = (
    "citeAs", "column", "equivalentProperty", "extract", "field", "fileObject", "fileProperty",
    "fileSet", "format", "includes", "isLiveDataset", "jsonPath", "key", "md5", "parentField", "path",
    "recordSet", "references", "regex", "repeated", "replace",
    "samplingRate", "separator", "source", "subField", "transform",
)  # fmt: skip
_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "data": {"@id": "cr:data", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
    **{term: f"cr:{term}" for term in _TERMS},
}
_MEDIA_TYPES = {".csv": "text/csv", ".json": "application/json", ".md": "text/markdown"}
_KEY_COLUMNS = {"id": "The item's id in the source dataset.", "part": "The clip: utterance or context."}
_TIME_COLUMNS = {
    "start": "Seconds from the start of the source file.",
    "end": "Seconds from the start of the source file.",
}
_TABLES = {
    CUTS_FILE: _KEY_COLUMNS
    | _TIME_COLUMNS
    | {
        "confidence": "From 0 to 1. It ranks the cuts, and is not a probability.",
        "status": "ok, review, missing, failed or excluded. The first two are in the dataset.",
        "reason": "Why the clip is doubtful or left out.",
        "edited": "What a person did: checked, moved or excluded.",
    },
    WORDS_FILE: _KEY_COLUMNS | {"word": "A word of the transcript."} | _TIME_COLUMNS,
    "checksums.csv": _KEY_COLUMNS | {"audio_sha256": "The SHA-256 of the cleaned WAV file."},
}


def build_croissant_metadata(
    corpus: Corpus,
    publication: Publication,
    summary: str,
    checksums: Mapping[str, str],
    publication_date: datetime.date,
) -> dict[str, Any]:
    """`checksums` has the SHA-256 of each of the release's files, by its relative path."""
    metadata = {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": corpus.name,
        "description": summary,
        "creator": [{"@type": "sc:Person", "name": author} for author in publication.authors],
        "url": publication.url,
        "license": publication.license or citations.get_terms(corpus),
        "citeAs": citations.format_bibtex(corpus, publication),
        "datePublished": publication_date.isoformat(),
        "version": "1.0.0",
        "inLanguage": corpus.language,
        "distribution": [
            {
                "@type": "cr:FileObject",
                "@id": re.sub(r"\s", "%20", name),
                "name": name,
                "contentUrl": name,
                "encodingFormat": _MEDIA_TYPES.get(PurePosixPath(name).suffix, "text/plain"),
                "sha256": checksum,
            }
            for name, checksum in checksums.items()
        ],
        "recordSet": [
            _build_record_set(name, columns) for name, columns in _TABLES.items() if name in checksums
        ],
    }
    return {key: value for key, value in metadata.items() if value}


def _build_record_set(filename: str, columns: Mapping[str, str]) -> dict[str, Any]:
    name = filename.removesuffix(".csv")
    fields = [
        {
            "@type": "cr:Field",
            "@id": f"{name}/{column}",
            "name": column,
            "description": description,
            "dataType": "sc:Float" if column in (*_TIME_COLUMNS, "confidence") else "sc:Text",
            "source": {"fileObject": {"@id": filename}, "extract": {"column": column}},
        }
        for column, description in columns.items()
    ]
    return {"@type": "cr:RecordSet", "@id": name, "name": name, "field": fields}
