"""Applying interventions to a sample of the test items."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from benchtool.counterfactuals.fold_statistics import FoldStatistics
from benchtool.counterfactuals.intervention import NOISE, EditContext, Intervention
from benchtool.counterfactuals.model_input import ModelInput
from benchtool.digests import compute_digest
from benchtool.errors import BenchtoolError
from benchtool.progress import track
from benchtool.scoring.external import ORIGINAL_VARIANTS

ORIGINAL = ORIGINAL_VARIANTS[-1]
MAX_REPETITIONS = 4
MAX_NOISE_ITEMS = 100


class VariantKey(NamedTuple):
    item_id: str
    intervention: str = ORIGINAL
    arm: str = ""
    repetition: int = 1

    @classmethod
    def parse(cls, item_id: str, name: str) -> Self | None:
        """The inverse of `name`, or None if `name` has another form."""
        match name.strip().lower().split("/"):
            case [variant] if variant in ORIGINAL_VARIANTS:
                return cls(item_id)
            case [intervention, arm]:
                return cls(item_id, intervention, arm)
            case [intervention, arm, repetition] if repetition.isdecimal():
                return cls(item_id, intervention, arm, int(repetition))
        return None

    @property
    def name(self) -> str:
        """Such as 'original', 'append_laughter/edit' or 'append_laughter/control/2'."""
        repetition = str(self.repetition) if self.repetition > 1 else ""
        return "/".join(filter(None, (self.intervention, self.arm, repetition)))


@dataclass(frozen=True)
class InputAccess:
    """The parts of a model's input that can be changed."""

    swappable: Collection[str]
    editable: Collection[str]
    """Imported features cannot be extracted again, so they are swappable and not editable."""
    is_deterministic: bool

    def is_affected_by(self, model_input: ModelInput) -> bool:
        return any(
            modality in (self.editable if model_input.is_edited(modality) else self.swappable)
            for modality in model_input.replacements
        )


def create_variants(
    interventions: Sequence[Intervention],
    folds: Sequence[FoldStatistics],
    access: InputAccess,
    load_laughs: Callable[[], Sequence[np.ndarray]],
    max_items: int | None,
    directory: Path,
) -> dict[VariantKey, ModelInput]:
    """Each intervention's variants of a pseudo-random sample of items, and those items unedited.

    Edited waveforms are written to `directory`. `max_items` overrides each intervention's own limit.
    """
    test_items = {item.id: (item, fold) for fold in folds for item in fold.test_items}
    interventions = [
        intervention for intervention in interventions if intervention.modality in (None, *access.editable)
    ]
    limits = {intervention.name: max_items or intervention.max_items for intervention in interventions}
    variants, item_counts = dict[VariantKey, ModelInput](), Counter[str]()
    for item_id in track(sorted(test_items, key=compute_digest), "Editing test items"):
        item, fold = test_items[item_id]
        for intervention in interventions:
            if item_counts[name := intervention.name] == limits[name]:
                continue
            pairs_per_item = math.ceil(intervention.min_pairs / min(len(test_items), limits[name]))
            repetition_count = 1 if access.is_deterministic else min(max(pairs_per_item, 1), MAX_REPETITIONS)
            for repetition in range(1, repetition_count + 1):
                rng = np.random.default_rng(int(compute_digest(name, item_id, repetition), 16))
                arms = _create_arms(intervention, ModelInput(item), EditContext(fold, load_laughs, rng))
                if not any(map(access.is_affected_by, arms.values())):
                    break
                item_counts[name] += repetition == 1
                if repetition > 1 or item_counts[name] > MAX_NOISE_ITEMS:
                    arms.pop(NOISE, None)
                variants.setdefault(VariantKey(item_id), ModelInput(item))
                for arm, model_input in arms.items():
                    variants[VariantKey(item_id, name, arm, repetition)] = model_input.save_audio(directory)
    return variants


def _create_arms(intervention: Intervention, item: ModelInput, context: EditContext) -> dict[str, ModelInput]:
    if intervention.modality == "audio" and not item.item.clip:
        return {}
    arms = intervention.create_arms(item, context)
    if invalid_types := [
        type(value).__name__ for value in arms.values() if not isinstance(value, ModelInput)
    ]:
        raise BenchtoolError(
            f"{type(intervention).__name__} must return item.with_text(...) or item.with_audio(...), "
            f"got a value of type {invalid_types[0]}."
        )
    return arms
