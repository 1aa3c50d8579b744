"""`torch_dataset`: loads a dataset's features and split for a custom training loop."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from benchtool.datasets.service import DatasetLike, load_dataset
from benchtool.features.extraction import normalize_modality
from benchtool.features.service import extract, load_waveforms
from benchtool.splits.service import load_split_by_name
from benchtool.training.examples import Examples

if TYPE_CHECKING:
    from benchtool.training.dataset import FoldDataset


def torch_dataset(
    corpus: DatasetLike = None,
    part: str = "train",
    fold: int = 1,
    *,
    split: str | None = None,
    modalities: Sequence[str] | None = None,
    **options: Any,
) -> "FoldDataset":
    """One part of one fold, as a torch `Dataset` of features or clips. `benchtool.collate` batches it.

    Args:
        part, fold, split: "train", "valid" or "test"; the fold, counted from 1; and the split's name.
        modalities: As for `extract`. With "waveform", batches have the clips' samples, and the lines as
            text in place of text features.
        options: Passed to `extract`.

    Example:
        train = benchtool.torch_dataset("demo", "train", modalities=["text"])
    """
    from benchtool.training.dataset import FoldDataset

    corpus, streams = load_dataset(corpus, options.get("workdir")), {}
    reads_waveform = "waveform" in (modalities or ())
    if modalities and reads_waveform:
        modalities = [
            name for name in modalities if name != "waveform" and normalize_modality(name) != "text"
        ]
        clips = load_waveforms(corpus, options.get("device", "auto"), options.get("executor"))
        corpus, streams = clips.corpus, clips.streams
    if modalities or not reads_waveform:
        features = extract(corpus, modalities, **options)
        corpus, streams = features.corpus, features.streams | streams
    return FoldDataset(
        Examples(corpus, streams).load_into_memory(),
        load_split_by_name(corpus, split).get_fold(fold),
        part,
    )
