"""The built-in interventions on the text."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from benchtool.counterfactuals.fold_statistics import PREDICTIVE_WORD_COUNT, FoldStatistics
from benchtool.counterfactuals.intervention import CONTROL, EDIT, EditContext, Intervention
from benchtool.counterfactuals.model_input import ModelInput
from benchtool.datasets.words import UNSPACED, extract_terms
from benchtool.errors import format_list

MASK_TOKEN = "_"

CLOSING_MARK = re.compile(r"(?<![.!?…。！？])[.!?…。！？]+(?=[\s\"'”’)\]」』]*$)")
_MARKS = {
    "exclamation": ("!", "！"),
    "question": ("?", "？"),
    "ellipsis": ("...", "……"),
    CONTROL: (".", "。"),
}
"""By arm: the mark for spaced scripts, and for unspaced ones."""


class ChangePunctuation(Intervention):
    modality, cue, rules_out_cue = "text", "punctuation", True
    control_description = 'a closing "."'
    skip_reason = "no test line has a closing mark"

    def create_arms(self, item: ModelInput, context: EditContext) -> dict[str, ModelInput]:
        if not (match := CLOSING_MARK.search(text := item.text)):
            return {}
        is_unspaced = item.item.writing.language in UNSPACED
        return {
            arm: item.with_text(text[: match.start()] + marks[is_unspaced] + text[match.end() :])
            for arm, marks in _MARKS.items()
        }

    def describe_edit(self, arm: str, folds: Sequence[FoldStatistics]) -> str:
        return f'end the line in "{_MARKS[arm][0]}"'


@dataclass
class AddSpeakerName(Intervention):
    """Put the speaker's name before the line.

    A model that is given the speaker column gets the same name there.
    """

    column: str
    control_description = "the name of the speaker whose labels differ most"
    skip_reason = "it needs editable text, and two speakers with 3 training lines, one of whom is also tested"

    @property
    def cue(self) -> str:
        return self.column

    def create_arms(self, item: ModelInput, context: EditContext) -> dict[str, ModelInput]:
        if not (contrast := context.fold.speaker_contrasts.get(item.item.id)):
            return {}
        return {
            arm: item.with_text(f"{name}: {item.text}").with_metadata({self.column: name})
            for arm, name in ((EDIT, contrast.name), (CONTROL, contrast.control_name))
        }

    def get_target_class(self, item_id: str, fold: FoldStatistics) -> int | None:
        return contrast.target_class if (contrast := fold.speaker_contrasts.get(item_id)) else None


class MaskWords(Intervention):
    modality, cue, measure, max_items = "text", None, "changes", 300
    control_description = "as many other words masked"
    skip_reason = "no line has both a predictive word and as many other words"

    def create_arms(self, item: ModelInput, context: EditContext) -> dict[str, ModelInput]:
        words, tokens = set(context.fold.predictive_words), item.item.tokens
        is_target = np.array(
            [not words.isdisjoint(extract_terms(token, item.item.writing)) for token in tokens]
        )
        if not 0 < 2 * is_target.sum() <= len(tokens):
            return {}
        masked_indices = {
            EDIT: np.flatnonzero(is_target),
            CONTROL: context.rng.choice(np.flatnonzero(~is_target), is_target.sum(), replace=False),
        }
        return {
            arm: item.with_tokens(
                [MASK_TOKEN if index in indices else token for index, token in enumerate(tokens)]
            )
            for arm, indices in masked_indices.items()
        }

    def describe_edit(self, arm: str, folds: Sequence[FoldStatistics]) -> str:
        counts = Counter(word for fold in folds for word in fold.predictive_words)
        words = [word for word, _ in counts.most_common(PREDICTIVE_WORD_COUNT)]
        return f"mask the {len(words)} words most associated with the label ({format_list(words, 5)})"
