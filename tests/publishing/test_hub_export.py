"""An export loads in `datasets`, and benchtool reads it back as the same items."""

from dataclasses import replace

import datasets
import numpy as np
import pytest

from benchtool import Columns, export, prepare
from benchtool.datasets.corpus import Clip
from benchtool.datasets.readers.bundled import DEMO_DIRECTORY
from benchtool.media.decode import read_audio
from benchtool.media.encode import encode_wav
from tests.sources import reviews, write_csv
from tests.tasks import generate_corpus

FORMATS = ["csv", "jsonl", "parquet"]


@pytest.fixture
def corpus(tmp_path, workdir):
    """WAV files, a video, a time span and an item without a clip, with ids that resemble numbers."""
    rows = []
    for index in range(12):
        (tmp_path / f"{index}.wav").write_bytes(encode_wav(np.random.default_rng(index).uniform(-1, 1, 8000)))
        part = ("train", "valid", "test")[index // 4]
        rows.append(
            [f"{index:03}", f"line {index}", ("wry", "calm")[index % 2], f"{index}.wav", part, "", ""]
        )
    rows[1][3], rows[3][3] = min((DEMO_DIRECTORY / "clips").iterdir()), ""
    rows[2][3:] = "0.wav", "train", 0.1, 0.3
    return prepare(
        write_csv(tmp_path / "t.csv", "id,text,label,media,split,start,end", rows), workdir=workdir
    )


def summarize_items(corpus):
    return {
        item.id: (item.text, corpus.task.classes[item.label], item.context, item.meta)
        for item in corpus.utterances
    }


def test_parquet_loads_with_class_names_and_audio_that_decodes(corpus, tmp_path):
    directory, cache = export(corpus, "parquet", media=True).path, str(tmp_path / "cache")
    loaded = datasets.load_dataset(str(directory), cache_dir=cache)
    assert {name: len(part) for name, part in loaded.items()} == {"train": 4, "validation": 4, "test": 4}
    single_file = datasets.Dataset.from_parquet(str(directory / "train.parquet"), cache_dir=cache)
    assert single_file.features == loaded["train"].features
    assert single_file.features["label"].names == ["calm", "wry"]
    for row in loaded["train"]:
        item = corpus.by_id[row["id"]]
        assert row["label"] == item.label
        if not item.clip:
            assert row["audio"] is None
            continue
        samples = row["audio"].get_all_samples().data[0].numpy()
        np.testing.assert_allclose(samples, read_audio(item.clip.audio, item.clip.span), atol=1e-4)


@pytest.mark.parametrize("table_format", FORMATS)
def test_clips_and_class_names_round_trip(corpus, workdir, table_format):
    directory = export(corpus, table_format, media=True).path
    reimported = prepare(directory, workdir=workdir)
    assert (reimported.task, reimported.official.folds) == (corpus.task, corpus.official.folds)
    for item, expected in zip(reimported.utterances, corpus.utterances, strict=True):
        assert replace(item, clip=None, meta={}) == replace(expected, clip=None, meta={})
        assert (item.clip and item.clip.compute_digest()) == (
            expected.clip and expected.clip.compute_digest()
        )
        assert not item.clip or item.clip.audio.is_relative_to(directory)


@pytest.mark.parametrize("table_format", FORMATS)
@pytest.mark.parametrize("split", ["ood", "folds"])
def test_items_and_split_round_trip(tmp_path, workdir, table_format, split):
    corpus = prepare(reviews(tmp_path / "t.csv", 100), columns=Columns(language="de"), workdir=workdir)
    result = export(corpus, table_format, split=split)
    reimported = prepare(result.path, workdir=workdir)
    exported_ids = {item_id for fold in result.split.folds for ids in fold.values() for item_id in ids}
    assert len(reimported) == len(exported_ids)
    assert summarize_items(reimported) == summarize_items(corpus.filter_ids(exported_ids, "not exported"))
    assert reimported.official.folds == result.split.folds
    assert (reimported.language, reimported.groups, reimported.notes) == ("de", corpus.groups, ())


@pytest.mark.parametrize("fold", [None, 1])
def test_features_load_in_datasets_and_are_not_read_back_as_metadata(workdir, tmp_path, fold):
    corpus = generate_corpus(workdir, official=False)
    directory = export(corpus, "parquet", modalities=["audio"], fold=fold).path
    path = directory / ("train.parquet" if fold else "features.parquet")
    loaded = datasets.Dataset.from_parquet(str(path), cache_dir=str(tmp_path / "cache"))
    assert loaded.features["audio_features"] == datasets.List(datasets.List(datasets.Value("float32")))
    assert summarize_items(prepare(directory, workdir=workdir)) == summarize_items(corpus)


def test_separate_video_files_round_trip(corpus, tmp_path, workdir):
    (tmp_path / "video.mp4").write_bytes(b"video")
    clip = Clip(tmp_path / "5.wav", tmp_path / "video.mp4")
    items = [replace(item, clip=clip) if item.id == "005" else item for item in corpus.utterances]
    source = prepare(replace(corpus, name="with-video", utterances=items), workdir=workdir)
    item = prepare(export(source, "parquet", media=True).path, workdir=workdir).by_id["005"]
    assert item.clip.compute_digest() == clip.compute_digest() and "video" not in item.meta
