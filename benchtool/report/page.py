"""Self-contained HTML pages. Templates escape everything, so users' text stays text."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from benchtool import files
from benchtool.report.index import FORMAT_NAMES, INDEX_FILE, group_by_section, is_indexed, list_index_entries
from benchtool.report.tables import Bold, find_numeric_columns

_TEMPLATES = Environment(
    loader=PackageLoader("benchtool.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.tests["bold"] = lambda cell: isinstance(cell, Bold)
_TEMPLATES.globals.update(find_numeric_columns=find_numeric_columns, format_names=FORMAT_NAMES)


def write_page(path: Path, template: str, **values: object) -> Path:
    """Render `template`, which extends base.html, to `path`, and index it. Write attachments first."""
    files.write_text(
        path, _TEMPLATES.get_template(template).render(indexed=is_indexed(path.parent), **values)
    )
    write_index(path.parent)
    return path


def write_index(directory: Path) -> None:
    """Update the page that links all the others, if `directory` is indexed."""
    if is_indexed(directory):
        entries, unattached_paths = list_index_entries(directory)
        sections = group_by_section(entries)
        start_entry = next((section_entries[0] for section_entries in sections.values()), None)
        markup = _TEMPLATES.get_template("index.html").render(
            sections=sections, start_entry=start_entry, unattached_paths=unattached_paths
        )
        files.write_text(directory / INDEX_FILE, markup)
