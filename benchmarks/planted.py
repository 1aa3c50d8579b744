"""Real data with a planted shortcut, so that the ground truth is known. `debiasing.py` trains on them.

Each dataset has two copies of every item, with and without the planted cue, as the column `plant` records.
A split selects one copy for training. Its test part has both, so the cue is uninformative there, and
`test_ood` has the copy whose cue contradicts the label.

    planted   the cue agrees with the label on 90% of the training and validation items
    random    half of those items have the cue, independently of the label
    none      no item has the cue, in any part

Each split has a variant `trial-NAME` that reads no test part of its folds, for choosing a method.
"""

import wave
from dataclasses import replace
from pathlib import Path

import numpy as np

import benchtool
from benchtool.datasets.corpus import Clip, Corpus, Task, Utterance
from benchtool.datasets.split import Fold, Split
from benchtool.media.decode import SAMPLE_RATE, read_audio
from benchtool.splits.service import save_external_split

AGREEMENT = 0.9
PHRASE = "to be honest with you"
SUFFIX = "+plant"


def prepare_cleaned_mustard(data_directory: Path, workdir: Path) -> Corpus:
    raw_corpus = benchtool.prepare("mustard++", source=data_directory / "mustard++-raw", workdir=workdir)
    return benchtool.clean(raw_corpus, cuts="reference").corpus


def build_laughter_corpus(data_directory: Path, workdir: Path) -> Corpus:
    """The cleaned MUStARD++, with 1 to 2 s of a real laugh after the clip, about as loud as the speech."""
    timed_corpus = benchtool.with_word_times(prepare_cleaned_mustard(data_directory, workdir))
    rng = np.random.default_rng(0)
    laughs = [read_audio(path) for path in sorted((data_directory / "laughter").iterdir())]
    (clip_directory := workdir / "planted-clips").mkdir(exist_ok=True)

    def add_plant(item: Utterance) -> Utterance:
        laugh, length = laughs[rng.integers(len(laughs))], round(rng.uniform(1, 2) * SAMPLE_RATE)
        starts = rng.integers(0, max(len(laugh) - length, 0) + 1, 4)
        laugh = max((laugh[start : start + length] for start in starts), key=np.std)
        level, path = rng.uniform(0.5, 1), clip_directory / f"{item.id}.wav"
        if not path.is_file():
            speech = read_audio(item.clip.audio)
            mixture = np.concatenate([speech, laugh * level * speech.std() / laugh.std()])
            with wave.open(str(path), "wb") as file:
                file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
                file.writeframes((mixture.clip(-1, 1) * 32767).astype("<i2").tobytes())
        return replace(item, clip=Clip(path))

    return _build_paired_corpus(
        "planted-laughter", timed_corpus, add_plant, benchtool.find_split(timed_corpus), workdir
    )


def build_phrase_corpus(data_directory: Path, workdir: Path) -> Corpus:
    """MOSI's text, as negative or positive, with a neutral phrase at the end of the line."""
    source = benchtool.prepare("mosi", source=data_directory / "mosi", workdir=workdir)
    items = [replace(item, label=int(item.label > 0)) for item in source.utterances if item.label]
    corpus = replace(source, task=Task(("negative", "positive")), utterances=items)

    def add_plant(item: Utterance) -> Utterance:
        return replace(
            item, text=f"{item.text} {PHRASE.upper() if item.text.isupper() else PHRASE}", words=()
        )

    return _build_paired_corpus(
        "planted-phrase", corpus, add_plant, source.official.restrict_to(corpus.by_id), workdir
    )


def _build_paired_corpus(name, corpus: Corpus, add_plant, base_split: Split, workdir: Path) -> Corpus:
    group_column, items = corpus.groups.unit, []
    for item, group in zip(corpus.utterances, corpus.get_column(group_column), strict=True):
        items.append(replace(item, meta={group_column: group, "plant": "no"}))
        items.append(
            replace(add_plant(item), id=item.id + SUFFIX, meta={group_column: group, "plant": "yes"})
        )
    paired_corpus = Corpus(name, corpus.task, items, groups=corpus.groups)
    paired_corpus = benchtool.prepare(paired_corpus, workdir=workdir)

    draws = dict(zip(corpus.by_id, np.random.default_rng(1).random(len(corpus)), strict=True))
    is_positive = {item.id: bool(item.label) for item in corpus.utterances}
    plant_masks = {
        "planted": {item_id: is_positive[item_id] == (draw < AGREEMENT) for item_id, draw in draws.items()},
        "random": {item_id: draw < 0.5 for item_id, draw in draws.items()},
    }
    for prefix, base_folds in (("", base_split.folds), ("trial-", _build_trial_folds(base_split.folds))):
        for split_name, has_plant in plant_masks.items():
            folds = [
                {
                    part: [item_id + SUFFIX * bool(has_plant[item_id]) for item_id in fold[part]]
                    for part in ("train", "valid")
                }
                | {"test": [item_id + suffix for item_id in fold["test"] for suffix in ("", SUFFIX)]}
                | {"test_ood": [item_id + SUFFIX * (not is_positive[item_id]) for item_id in fold["test"]]}
                for fold in base_folds
            ]
            save_external_split(paired_corpus, Split(prefix + split_name, folds))
        save_external_split(paired_corpus, Split(f"{prefix}none", base_folds))
    return paired_corpus


def _build_trial_folds(folds: list[Fold]) -> list[Fold]:
    """Folds that test on the validation part, and validate on a sixth of the training part."""
    trial_folds, tested_ids = [], set()
    for fold in folds:
        valid_ids = fold["train"][::6]
        train_ids = [item_id for item_id in fold["train"] if item_id not in valid_ids]
        trial_folds.append(
            {
                "train": train_ids,
                "valid": valid_ids,
                "test": [item_id for item_id in fold["valid"] if item_id not in tested_ids],
            }
        )
        tested_ids |= set(fold["valid"])
    return trial_folds
