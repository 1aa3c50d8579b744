"""A generated dataset of timed tones, in which a burst of noise stands for a laugh."""

import numpy as np

import benchtool
from benchtool.datasets.corpus import SARCASM, Clip, Corpus, Groups, Utterance, Word
from tests.clips import RATE, tone, write_clip

SPEECH_SPAN = (0.2, 0.8)
DURATION = 1.8


def generate_laughter_corpus(
    directory, item_count=50, laughter_shares=(0.1, 0.9), task=SARCASM, suffix=".wav"
):
    """`laughter_shares` is how often each class ends in a laugh. Sarcastic lines also have a higher pitch."""
    rng, items = np.random.default_rng(0), []
    for index in range(item_count):
        label = index % 2
        audio = tone(DURATION, [SPEECH_SPAN], pitch=300 + 200 * label + index, level=0.1)
        if rng.random() < laughter_shares[label]:
            audio[-round(0.85 * RATE) :] += rng.normal(0, 0.07, round(0.85 * RATE))
        times = np.arange(0, DURATION, 0.2) if suffix == ".mp4" else ()
        tokens = ["well", "great" if label else "fine", f"w{index}."]
        items.append(
            Utterance(
                f"u{index}",
                " ".join(tokens),
                label if task.classes else 4.0 * label - 2,
                tuple(Word(token, 0.2 + 0.2 * k, 0.4 + 0.2 * k) for k, token in enumerate(tokens)),
                meta={"speaker": ("Ann", "Bob")[label ^ (index % 10 > 7)]},
                clip=Clip.from_path(
                    write_clip(directory / "clips" / f"u{index}{suffix}", audio, times=times)
                ),
            )
        )
    corpus = Corpus("tones", task, items, groups=Groups(speaker="speaker"))
    return benchtool.prepare(corpus, workdir=directory / "work")


def has_loud_tail(audio):
    return np.abs(audio[-8000:]).mean() > 0.5 * np.abs(audio).mean()


def predict_from_tail(sample):
    return "sarcastic" if has_loud_tail(sample.audio) else "not sarcastic"


def predict_from_pitch(sample):
    speech = sample.audio[: round(SPEECH_SPAN[1] * RATE)]
    pitch = abs(np.fft.rfft(speech)).argmax() * RATE / len(speech)
    return "sarcastic" if pitch > 450 else "not sarcastic"
