"""The built-in interventions on the waveform."""

import numpy as np

from benchtool.counterfactuals import sounds
from benchtool.counterfactuals.intervention import CONTROL, EDIT, NOISE, EditContext, Intervention
from benchtool.counterfactuals.model_input import ModelInput
from benchtool.media.decode import SAMPLE_RATE

LAUGHTER_CUE = "audio_tail"


class AppendLaughter(Intervention):
    """Append a laugh.

    It replaces whatever follows the last word, since a real laugh in the control would hide the reaction.
    The control is quiet, since loud noise would hide a model that responds to any loud sound.
    """

    modality, cue, rules_out_cue = "audio", LAUGHTER_CUE, True
    max_items = min_pairs = 300
    control_description = "quiet noise of equal length"
    skip_reason = "no audience laughter follows the dataset's lines; give recordings with --laughter"

    def create_arms(self, item: ModelInput, context: EditContext) -> dict[str, ModelInput]:
        if not (laughs := context.load_laughs()):
            return {}
        laugh, level = laughs[int(context.rng.integers(len(laughs)))], sounds.measure_speech_level(item)
        tails = {
            EDIT: sounds.set_level(laugh, level),
            CONTROL: sounds.generate_quiet_noise(len(laugh), level, context.rng),
            NOISE: sounds.set_level(sounds.randomize_phase(laugh, context.rng), level),
        }
        line = sounds.split_at_words(item)[:2] if item.words else [item.audio]
        return {arm: item.with_audio(np.concatenate([*line, tail])) for arm, tail in tails.items()}


class RemoveLaughter(Intervention):
    """Replace the sound around and between the words by quiet noise."""

    modality, cue, rules_out_cue = "audio", LAUGHTER_CUE, True
    measure, max_items = "error", 300
    control_description = "the same noise added to that sound"
    skip_reason = "the clips have no timed words, or no sound outside them"

    def create_arms(self, item: ModelInput, context: EditContext) -> dict[str, ModelInput]:
        if not sounds.list_gaps(item):
            return {}
        seed = context.rng.integers(2**32)
        return {
            arm: _fill_gaps(item, gain, np.random.default_rng(seed))
            for arm, gain in ((EDIT, 0.0), (CONTROL, 1.0))
        }


class SwapSound(Intervention):
    """Take only the sound before and after the words from an item of another label."""

    modality, cue, measure = "audio", LAUGHTER_CUE, "changes"
    control_description = "that of an item of the same label"
    skip_reason = "the clips have no timed words"

    def create_arms(self, item: ModelInput, context: EditContext) -> dict[str, ModelInput]:
        arms = {}
        for arm in (EDIT, CONTROL):
            donor_item = context.fold.sample_donor(item.item, arm == CONTROL, context.rng)
            if not (
                donor_item and donor_item.clip and item.words and (donor := ModelInput(donor_item)).words
            ):
                return {}
            head, speech, _ = sounds.split_at_words(item)
            donor_head, _, donor_tail = sounds.split_at_words(donor)
            if not len(speech):
                return {}
            gain = 10 ** ((sounds.measure_speech_level(item) - sounds.measure_speech_level(donor)) / 20)
            audio = np.concatenate([gain * donor_head, speech, gain * donor_tail])
            arms[arm] = item.with_audio(audio, (len(donor_head) - len(head)) / SAMPLE_RATE)
        return arms


class ExtendDuration(Intervention):
    """Append 3 s of quiet noise.

    Both arms have their laughter removed and end quietly, so that only their durations differ.
    """

    modality, cue = "audio", "duration"
    control_description = "1 s of quiet noise"

    def create_arms(self, item: ModelInput, context: EditContext) -> dict[str, ModelInput]:
        audio, level = _fill_gaps(item, 0.0, context.rng).audio, sounds.measure_speech_level(item)
        tail = sounds.generate_quiet_noise(3 * SAMPLE_RATE, level, context.rng)
        return {
            EDIT: item.with_audio(np.append(audio, tail)),
            CONTROL: item.with_audio(np.append(audio, tail[:SAMPLE_RATE])),
        }


class ChangeLoudness(Intervention):
    """Make the whole clip 6 dB quieter."""

    modality, cue = "audio", "loudness"
    control_description = "0.1 dB quieter"

    def create_arms(self, item: ModelInput, context: EditContext) -> dict[str, ModelInput]:
        return {
            arm: item.with_audio(item.audio * 10 ** (-decibels / 20))
            for arm, decibels in ((EDIT, 6.0), (CONTROL, 0.1))
        }


def _fill_gaps(item: ModelInput, gain: float, rng: np.random.Generator) -> ModelInput:
    """Scale the audio outside the words by `gain`, and add quiet noise to it."""
    audio = item.audio
    envelope = sounds.build_envelope(sounds.list_gaps(item), len(audio))
    noise = sounds.generate_quiet_noise(len(audio), sounds.measure_speech_level(item), rng)
    return item.with_audio(audio + envelope * ((gain - 1) * audio + noise))
