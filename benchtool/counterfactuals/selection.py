"""The list of interventions for a dataset and a model."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from benchtool.components import Component
from benchtool.counterfactuals.audio_interventions import (
    AppendLaughter,
    ChangeLoudness,
    ExtendDuration,
    RemoveLaughter,
    SwapSound,
)
from benchtool.counterfactuals.fold_statistics import FoldStatistics
from benchtool.counterfactuals.intervention import CONTROL, EDIT, EditContext, Intervention
from benchtool.counterfactuals.model_input import METADATA, ModelInput
from benchtool.counterfactuals.text_interventions import (
    CLOSING_MARK,
    AddSpeakerName,
    ChangePunctuation,
    MaskWords,
)
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.stream import MODALITIES
from benchtool.errors import BenchtoolError, format_list


@dataclass
class SwapModality(Intervention):
    """Replaces a whole modality, and so applies to imported features too."""

    swapped_modality: str
    cue, measure, max_items = None, "changes", 300
    control_description = "that of an item of the same label"
    skip_reason = "no fold has several test items of each label"

    @property
    def name(self) -> str:
        return f"swap_{self.swapped_modality}"

    def create_arms(self, item: ModelInput, context: EditContext) -> dict[str, ModelInput]:
        edit_donor, control_donor = (
            context.fold.sample_donor(item.item, same_class, context.rng) for same_class in (False, True)
        )
        if not (edit_donor and control_donor):
            return {}
        return {
            arm: item.with_modality(self.swapped_modality, donor)
            for arm, donor in ((EDIT, edit_donor), (CONTROL, control_donor))
        }

    def describe_edit(self, arm: str, folds: Sequence[FoldStatistics]) -> str:
        return f"take the {self.swapped_modality} from an item of another label"


def list_interventions(
    corpus: Corpus, modalities: Collection[str], components: Sequence[Component], only: Sequence[str] = ()
) -> list[Intervention]:
    """The built-in interventions for a model that reads `modalities`, then the user's `components`.

    `modalities` includes `METADATA` if the model reads the speaker column.
    """
    speaker_column, input_modalities = (
        corpus.groups.speaker,
        [name for name in MODALITIES if name in modalities],
    )
    uncut_interventions = [] if corpus.cleaned_from else [RemoveLaughter(), SwapSound()]
    audio_interventions = [AppendLaughter(), *uncut_interventions, ExtendDuration(), ChangeLoudness()]
    interventions = [
        *(audio_interventions if any(item.clip for item in corpus.utterances) else []),
        *([ChangePunctuation()] if any(CLOSING_MARK.search(item.text) for item in corpus.utterances) else []),
        *([AddSpeakerName(speaker_column)] if speaker_column and {"text", METADATA} & {*modalities} else []),
        *(
            SwapModality(modality)
            for modality in input_modalities
            if len(input_modalities) > 1 or modality == "audio"
        ),
        MaskWords(),
        *(component.instantiate(Intervention) for component in components),
    ]
    interventions = [
        intervention for intervention in interventions if intervention.modality in (None, *modalities)
    ]
    names = [intervention.name for intervention in interventions]
    if invalid_names := {name for name in names if names.count(name) > 1 or not name.isidentifier()}:
        raise BenchtoolError(
            f"Intervention names must be distinct identifiers, got {format_list(sorted(invalid_names))}."
        )
    return select_interventions(interventions, only)


def select_interventions(interventions: Sequence[Intervention], only: Sequence[str]) -> list[Intervention]:
    """Those named in `only`, or all if it is empty."""
    names = [intervention.name for intervention in interventions]
    if unknown_names := [name for name in only if name not in names]:
        raise BenchtoolError(
            f"The test {unknown_names[0]!r} does not apply to this model and dataset. "
            f"Choose from: {format_list(names, 20)}."
        )
    return [intervention for intervention in interventions if not only or intervention.name in only]
