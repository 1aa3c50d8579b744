"""The base class of interventions, and the context that built-in ones draw on."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from benchtool.counterfactuals.fold_statistics import FoldStatistics
from benchtool.counterfactuals.model_input import ModelInput

EDIT, CONTROL, NOISE = "edit", "control", "noise"
"""Names of arms. Every arm but `CONTROL` and `NOISE` is tested against `CONTROL`."""

Measure = Literal["shift", "changes", "error"]
"""What the arms are compared in: the answers, their changes from the original ones, or their error."""


@dataclass(frozen=True)
class EditContext:
    fold: FoldStatistics
    load_laughs: Callable[[], Sequence[np.ndarray]]
    rng: np.random.Generator
    """Seeded by the intervention, the item and the repetition."""


class Intervention:
    """Edits a test item. The model audit tests whether the answers shift, compared with a control edit.

    Implement `edit`. The first line of the docstring describes the edit in reports.

    Example:
        class AddEcho(benchtool.Intervention):
            '''Add an echo.'''

            def edit(self, item):
                return item.with_audio(item.audio + 0.5 * np.roll(item.audio, 4000))

        benchtool.audit_model(run, interventions=[AddEcho])
    """

    modality: str | None = None
    """The modality that a model must read for the test to apply. By default, whichever is edited."""
    measure: ClassVar[Measure] = "shift"
    max_items: ClassVar[int] = 100
    min_pairs: ClassVar[int] = 0
    """With fewer items than this, a model that may answer at random gets several variants of each."""
    rules_out_cue: ClassVar[bool] = False
    """The edit covers every route from the cue to a model, so a clear result outranks an association."""
    control_description: ClassVar[str] = "the control"
    skip_reason: ClassVar[str] = "it edits no input that the model reads"
    """Why there is no test, if no item has a variant."""

    @property
    def name(self) -> str:
        """By default the class's name in snake case."""
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(self).__name__).lower()

    @property
    def cue(self) -> str | None:
        """The cue that the model relies on if the test matters. None for content, such as the words."""
        return self.name

    def edit(self, item: ModelInput) -> ModelInput | None:
        """The edited input, or None to skip the item."""
        raise NotImplementedError(f"{type(self).__name__} needs a method edit(self, item).")

    def edit_control(self, item: ModelInput) -> ModelInput:
        """An edit of similar size that lacks the cue. By default the item is unchanged."""
        return item

    def create_arms(self, item: ModelInput, context: EditContext) -> dict[str, ModelInput]:
        """The inputs to compare, by the arm's name. Empty to skip the item."""
        edited = self.edit(item)
        return {} if edited is None else {EDIT: edited, CONTROL: self.edit_control(item)}

    def get_target_class(self, item_id: str, fold: FoldStatistics) -> int | None:
        """The class that the edit points to, if that differs by item. Scores have 0 for low, 1 for high."""
        return None

    def describe_edit(self, arm: str, folds: Sequence[FoldStatistics]) -> str:
        """A phrase that can follow 'the test will', such as 'append a laugh'."""
        summary = (type(self).__doc__ or self.name).strip().splitlines()[0].rstrip(".")
        return summary[:1].lower() + summary[1:]
