"""The input types of a model. Shapes: B items, L steps, D features, E edges."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Steps(NamedTuple):
    """One modality of a batch, padded at the end."""

    values: Tensor  # (B, L, D)
    mask: Tensor  # (B, L), true on unpadded steps
    spans: Tensor  # (B, L, 2), empty on padding; see datasets.stream.compute_spans

    def mean(self, values: Tensor | None = None) -> Tensor:
        """The mean over unpadded steps of `values` (B, L, ...), by default `self.values`: (B, D)."""
        values = self.values if values is None else values
        weights = self.mask / self.mask.sum(1, keepdim=True)
        return (weights.unsqueeze(1).to(values.dtype) @ values).squeeze(1)

    def compute_overlap_mask(self, other: "Steps") -> Tensor:
        """Which of `other`'s steps overlap each of these in time: (B, L, other's L)."""
        spans, other_spans = self.spans.unsqueeze(2), other.spans.unsqueeze(1)
        return spans[..., 1].minimum(other_spans[..., 1]) - spans[..., 0].maximum(other_spans[..., 0]) > 1e-6

    def aligned(self, other: "Steps", values: Tensor) -> Tensor:
        """`values`, one row for each of `other`'s steps, averaged onto these steps: (B, L, D)."""
        overlap = self.compute_overlap_mask(other).to(values.dtype)
        return overlap @ values / overlap.sum(2, keepdim=True).clamp(min=1)


class Waveform(NamedTuple):
    """The clips of a batch: float32, mono, at 16 kHz, and padded with zeros at the end."""

    values: Tensor  # (B, samples)
    mask: Tensor  # (B, samples), true on unpadded samples


@dataclass(frozen=True)
class Batch:
    """A model's inputs. It contains no label and no metadata."""

    streams: dict[str, Steps]
    edges: Tensor | None = None  # (4, E), for graph models; see `merge_item_edges`
    waveform: Waveform | None = None
    texts: list[str] = field(default_factory=list)
    """The items' lines. They come with `waveform`, for a model whose `reads` includes "waveform"."""

    def __len__(self) -> int:
        return len((self.waveform or next(iter(self.streams.values()))).mask)


def build_item_edges(spans: Sequence[np.ndarray], tree: np.ndarray | None = None) -> np.ndarray:
    """One item's edges (MMCI's equation 3), as rows: target step, source step, and their modalities.

    `spans` holds each modality's (L, 2). Within a modality, steps are connected to themselves and to their
    neighbours: in time, or for the first by the (edges, 2) of its `tree`. Across modalities, simultaneous
    steps are connected. Edges are bidirectional.
    """
    edges = []
    for target_modality, target in enumerate(spans):
        for source_modality, source in enumerate(spans):
            if target_modality != source_modality:
                ends, starts = (
                    np.minimum.outer(target[:, 1], source[:, 1]),
                    np.maximum.outer(target[:, 0], source[:, 0]),
                )
                adjacency = ends - starts > 1e-6
            else:
                adjacency = np.eye(len(target), dtype=bool)
                if target_modality == 0 and tree is not None:
                    adjacency[tuple(tree.T)] = True
                else:
                    adjacency |= np.eye(len(target), k=1, dtype=bool)
                adjacency = adjacency | adjacency.T
            step_pairs = np.argwhere(adjacency).T
            modality_pairs = np.broadcast_to([[target_modality], [source_modality]], step_pairs.shape)
            edges.append(np.vstack([step_pairs, modality_pairs]))
    return np.concatenate(edges, 1)


def merge_item_edges(streams: dict[str, Steps], items: Sequence[np.ndarray]) -> Tensor:
    """Concatenate the items' edges. Nodes are numbered through each modality's (B, L) in order."""
    lengths = np.array([steps.mask.shape[1] for steps in streams.values()])
    offsets, edges = len(items) * (lengths.cumsum() - lengths), np.concatenate(items, 1)
    item_indices = np.repeat(np.arange(len(items)), [item_edges.shape[1] for item_edges in items])
    edges[:2] += offsets[edges[2:]] + item_indices * lengths[edges[2:]]
    return torch.from_numpy(edges)
