"""Small datasets for tests of predictors. Each item has its own text and clip."""

import benchtool
from benchtool.datasets.corpus import SARCASM, Clip, Corpus, Utterance
from benchtool.datasets.split import Split
from tests.clips import tone, write_clip


def prepare_text_corpus(workdir, task=SARCASM, official=True, count=40, clips=None):
    """The text holds `good` if the label is 1, or positive. With `official`, the last half is tested."""
    utterances = [
        Utterance(
            f"u{index}",
            f"the {'good' if index % 2 else 'bad'} thing {index}",
            index % 2 if task.classes else index % 2 * 3 - 1.5,
            context=("before",),
            meta={"speaker": f"s{index % 3}"},
            clip=clips and clips[index],
        )
        for index in range(count)
    ]
    ids = [item.id for item in utterances]
    fold = {
        "train": ids[: count // 2 - 2],
        "valid": ids[count // 2 - 2 : count // 2],
        "test": ids[count // 2 :],
    }
    split = Split("official", [fold]) if official else None
    return benchtool.prepare(Corpus("toy", task, utterances, official=split), workdir=workdir)


def prepare_clip_corpus(workdir, suffix=".wav"):
    """12 one-second clips in a directory for each class. Those with label 1 end in a loud tone."""
    paths = [
        write_clip(
            workdir.parent / SARCASM.classes[index % 2] / f"u{index}{suffix}",
            tone(1, [(0.1, 1 if index % 2 else 0.4)], pitch=200 + 20 * index),
            times=[step / 5 for step in range(5)] if suffix != ".wav" else (),
        )
        for index in range(12)
    ]
    return prepare_text_corpus(workdir, count=12, clips=list(map(Clip.from_path, paths)))


def answer_from_text(request):
    return "Yes." if "good" in request.text else "No."
