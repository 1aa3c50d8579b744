"""A torch `Dataset` and collate function over benchtool's features and folds, for custom training loops."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import Dataset

from benchtool.datasets.split import Fold
from benchtool.datasets.stream import compute_spans
from benchtool.errors import BenchtoolError, format_list
from benchtool.models.base import Problem
from benchtool.models.batch import Batch
from benchtool.training.batching import pad_steps, pad_waveforms
from benchtool.training.examples import Examples
from benchtool.training.scaling import Scaling


class CollatedBatch(NamedTuple):
    batch: Batch
    labels: Tensor
    """Class indices, or unstandardized scores."""
    ids: list[str]


class FoldDataset(Dataset[dict[str, Any]]):
    """One part of one fold. Features are standardized by the fold's training part.

    An item is a dictionary of `id`, `label`, a (steps, width) tensor for each modality, and their `spans`.
    If `examples` has a waveform, it also has `waveform`, a (samples,) tensor, and the line as `text`.
    """

    def __init__(self, examples: Examples, fold: Fold, part: str) -> None:
        if part not in fold:
            raise BenchtoolError(f"part must be one of {format_list(fold)}, got {part!r}.")
        self.examples, self.ids = examples, fold[part]
        self.scalers = Scaling.fit(examples, examples.modalities, fold["train"]).streams
        self.problem = Problem(
            {name: scaler.width for name, scaler in self.scalers.items()}, examples.corpus.task
        )

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> dict[str, Any]:
        item_id, examples = self.ids[index], self.examples
        values = {
            modality: torch.from_numpy(scaler(examples.get_values(modality, item_id)))
            for modality, scaler in self.scalers.items()
        }
        is_word = {modality: examples.get_word_flags(modality, item_id) for modality in values}
        spans = {modality: compute_spans(len(steps), is_word[modality]) for modality, steps in values.items()}
        utterance = examples.corpus.by_id[item_id]
        item = {"id": item_id, "label": utterance.label, **values, "spans": spans}
        if clips := examples.streams.get("waveform"):
            item |= {"waveform": torch.from_numpy(clips[item_id][:, 0]), "text": utterance.text}
        return item


def collate(items: Sequence[dict[str, Any]]) -> CollatedBatch:
    """Pad the items of a `torch_dataset` into a `Batch`, with their labels and ids.

    Args:
        items: What a DataLoader passes to its `collate_fn`.

    Example:
        torch.utils.data.DataLoader(benchtool.torch_dataset("demo"), 16, collate_fn=benchtool.collate)
    """
    streams = {
        name: pad_steps([item[name].numpy() for item in items], [item["spans"][name] for item in items])
        for name in items[0]["spans"]
    }
    batch = Batch(streams)
    if "waveform" in items[0]:
        waveform = pad_waveforms([item["waveform"].numpy() for item in items])
        batch = Batch(streams, waveform=waveform, texts=[item["text"] for item in items])
    return CollatedBatch(
        batch, torch.tensor([item["label"] for item in items]), [item["id"] for item in items]
    )
