"""benchtool prepare"""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from benchtool.cli.options import dataset_command

if TYPE_CHECKING:
    from benchtool.cli.output import Output
    from benchtool.datasets.corpus import Corpus


@click.command()
@dataset_command
def prepare(out: Output, corpus: Corpus) -> None:
    """Read a dataset into the workspace, and make it the current one."""
    from benchtool.datasets.layout import list_stored_splits
    from benchtool.datasets.service import set_current_dataset
    from benchtool.features.service import WorkspaceFeatureStore

    assert corpus.folder
    set_current_dataset(corpus)
    feature_store, splits, summary = (
        WorkspaceFeatureStore(corpus),
        list_stored_splits(corpus.folder),
        corpus.to_dict(),
    )
    features = {
        name: {"items": len(stream.keys), "width": stream.width, "steps": stream.steps}
        for name in ("text", "audio", "video")
        if (stream := feature_store.get_imported_stream(name)) and stream.keys
    }
    task, clips = summary["task"], summary["clips"]
    out.json(summary | {"splits": splits, "features": features})
    out.dataset(corpus)
    out.line(f"Task: {task}" + (f" ({', '.join(corpus.task.classes)})" if corpus.task.classes else ""))
    out.line(f"Clips: {clips:,} of {len(corpus):,}")
    out.line(f"Metadata: {', '.join(corpus.columns) or 'none'}")
    out.line(f"Text: language {corpus.language}, {'a transcript' if corpus.transcript else 'written'}")
    out.line(f"Groups: {', '.join(filter(None, corpus.groups)) or 'none'}")
    out.line(f"Splits: {', '.join(splits) or 'none'}")
    for name, sizes in features.items():
        out.line(f"Imported {name}: {sizes['items']:,} items, {sizes['width']:,} wide, by {sizes['steps']}")
    for note in corpus.notes:
        out.line(note)
    out.line(f"Stored in {corpus.folder}")
