"""Hugging Face's layouts. Parquet and Arrow inputs are written by `datasets` itself."""

import json
import shutil
import tracemalloc

import datasets
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchtool import BenchtoolError, Columns, prepare
from benchtool.datasets.tables import read_table
from benchtool.files import write_text
from benchtool.media.decode import read_audio
from benchtool.media.encode import encode_wav
from tests.sources import write_csv

CLASS_NAMES = ["sincere", "Ironic"]
"""Not in alphabetical order."""
LABELS = {"train": [0, 1, 1, 0], "validation": [1, 0], "test": [0, 1]}


def build_wav(seed, sample_count=800):
    return encode_wav(np.random.default_rng(seed).uniform(-0.5, 0.5, sample_count))


def build_dataset(labels, first_index=0, **columns):
    """Every row's clip has other content and the same file name."""
    indices = range(first_index, first_index + len(labels))
    cells = {
        "audio": [{"bytes": build_wav(index), "path": "ironic.wav"} for index in indices],
        "transcription": [f"line {index}" for index in indices],
        "label": labels,
    }
    dataset = datasets.Dataset.from_dict(cells | columns).cast_column("audio", datasets.Audio())
    return dataset.cast_column("label", datasets.ClassLabel(names=CLASS_NAMES))


def build_dataset_dict(**labels):
    parts = enumerate((LABELS | labels).items())
    return datasets.DatasetDict({name: build_dataset(cells, 10 * index) for index, (name, cells) in parts})


def write_shards(directory, pattern, dataset_dict):
    for name, dataset in dataset_dict.items():
        for index in range(2):
            path = directory / pattern.format(name=name, index=index)
            path.parent.mkdir(parents=True, exist_ok=True)
            dataset.shard(2, index).to_parquet(path)
    return directory


def write_repository(directory, dataset_dict):
    """The layout of `push_to_hub`."""
    entries = "".join(f"  - split: {name}\n    path: data/{name}-*\n" for name in dataset_dict)
    write_text(
        directory / "README.md", f"---\nconfigs:\n- config_name: default\n  data_files:\n{entries}---\n"
    )
    write_text(directory / "dataset_infos.json", "{}")
    return write_shards(directory, "data/{name}-{index:05}-of-00002.parquet", dataset_dict)


def save_to_disk(directory, dataset_dict):
    dataset_dict.save_to_disk(directory, num_shards=dict.fromkeys(dataset_dict, 2))
    return directory


def write_clips(directory, relative_paths):
    for index, relative_path in enumerate(relative_paths):
        (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (directory / relative_path).write_bytes(build_wav(index))
    return directory


def get_class_names(corpus):
    return [corpus.task.classes[item.label] for item in corpus.utterances]


SOURCE_WRITERS = {
    "repository": write_repository,
    "saved": save_to_disk,
    "flat": lambda path, parts: write_shards(path, "{name}-{index:05}-of-00002-ab12.parquet", parts),
    "converted": lambda path, parts: write_shards(path, "default/{name}/{index:04}.parquet", parts),
    "memory": lambda _, parts: parts,
}


@pytest.mark.parametrize("layout", SOURCE_WRITERS)
def test_layouts_give_the_same_items(tmp_path, workdir, layout):
    source = SOURCE_WRITERS[layout](tmp_path / "source", build_dataset_dict())
    source_paths = sorted((tmp_path / "source").rglob("*"))
    corpus, indices = prepare(source, workdir=workdir), [0, 1, 2, 3, 10, 11, 20, 21]
    assert corpus.task.classes == ("sincere", "ironic")
    assert [(item.text, item.label, item.clip.audio.read_bytes()) for item in corpus.utterances] == [
        (f"line {index}", label, build_wav(index))
        for index, label in zip(indices, [label for part in LABELS.values() for label in part], strict=True)
    ]
    assert corpus.official.sizes == [{"train": 4, "valid": 2, "test": 2}]
    assert (corpus.columns, corpus.notes) == ([], ())
    assert {item.clip.audio.parent for item in corpus.utterances} == {workdir / "extracted-media"}
    assert not any("ironic" in item.clip.audio.name for item in corpus.utterances)
    assert sorted((tmp_path / "source").rglob("*")) == source_paths


@pytest.mark.parametrize("layout", ["repository", "memory"])
def test_minus_one_is_no_label(tmp_path, workdir, layout):
    parts = build_dataset_dict(train=[0, 1, -1, 0], test=[-1, -1], unsupervised=[-1, -1])
    corpus = prepare(SOURCE_WRITERS[layout](tmp_path / "source", parts), workdir=workdir)
    assert [item.text for item in corpus.unlabelled] == ["line 2", "line 20", "line 21"]
    assert corpus.official.folds[0]["test"] == ["valid_0", "valid_1"]
    assert any("not read" in note and "unsupervised" in note for note in corpus.notes)


def test_shards_with_different_class_order_are_joined_by_name(tmp_path, workdir):
    for name, names in (("train", ["no", "yes"]), ("test", ["yes", "no"])):
        dataset = datasets.Dataset.from_dict({"text": [f"{name} a", f"{name} b"], "label": [0, 1]})
        dataset.cast_column("label", datasets.ClassLabel(names=names)).to_parquet(
            tmp_path / f"{name}.parquet"
        )
    assert get_class_names(prepare(tmp_path, workdir=workdir)) == ["no", "yes", "yes", "no"]


def test_card_names_the_classes_and_selects_the_configuration(tmp_path, workdir):
    header = "---\ndataset_info:\n  features:\n  - name: label\n    dtype:\n      class_label:\n"
    header += "        names:\n          '0': yes\n          '1': no\nconfigs:\n"
    for language in ("en", "fr"):
        write_csv(tmp_path / language / "all.csv", "text,label", [(f"{language} a", 0), ("b", 1)])
        header += f"- config_name: {language}\n  data_files: {language}/*.csv\n"
    write_text(tmp_path / "README.md", header + "---\n")
    with pytest.raises(BenchtoolError, match="configurations en, fr") as error:
        prepare(tmp_path, workdir=workdir)
    assert error.value.add == ["--part-files", "train=en/all.csv"]
    write_text(tmp_path / "README.md", header + "  default: true\n---\n")
    corpus = prepare(tmp_path, workdir=workdir)
    assert (corpus.utterances[0].text, get_class_names(corpus)) == ("fr a", ["yes", "no"])
    corpus = prepare(tmp_path, columns=Columns(part_files="train=en/*.csv"), workdir=workdir)
    assert (corpus.utterances[0].text, get_class_names(corpus)) == ("en a", ["yes", "no"])


def test_missing_shard_is_reported_and_its_arrival_is_detected(tmp_path, workdir):
    source = write_repository(tmp_path / "source", build_dataset_dict())
    shard = source / "data" / "train-00001-of-00002.parquet"
    shard.rename(tmp_path / "aside")
    assert "Only 1 of the 2 shards" in prepare(source, workdir=workdir).notes[0]
    (tmp_path / "aside").rename(shard)
    corpus = prepare(source, workdir=workdir)
    assert (len(corpus), corpus.notes) == (8, ())


def test_selected_rows_null_cells_and_paths_of_a_dataset(tmp_path, workdir):
    path = write_clips(tmp_path, ["a.wav"]) / "a.wav"
    audio = [None, {"bytes": None, "path": str(path)}, {"bytes": build_wav(7), "path": None}, None]
    dataset = build_dataset([0, 1, 1, None], audio=audio, transcription=["a", None, "c", "d"])
    corpus = prepare(dataset.select([2, 1, 0, 3]).with_format("numpy"), workdir=workdir)
    first, second, third = corpus.utterances
    assert (first.clip.audio.read_bytes(), first.clip.audio.suffix) == (build_wav(7), ".wav")
    assert (second.clip.audio, second.text, third.clip) == (path, "", None)
    assert [item.text for item in corpus.unlabelled] == ["d"]
    with pytest.raises(BenchtoolError, match="streaming"):
        prepare(dataset.to_iterable_dataset(), workdir=workdir)


@pytest.mark.parametrize("as_file", [False, True])
def test_decoded_samples_become_a_clip(tmp_path, workdir, as_file):
    samples = np.sin(np.arange(1600) / 5) / 2
    cells = [{"array": sign * samples, "sampling_rate": 16000, "path": "gone.mp3"} for sign in (1, -1)]
    frame = pd.DataFrame({"audio": cells, "label": [0, 1]})
    frame.to_parquet(tmp_path / "t.parquet")
    corpus = prepare(tmp_path / "t.parquet" if as_file else frame, workdir=workdir)
    np.testing.assert_allclose(read_audio(corpus.utterances[1].clip.audio), -samples, atol=1e-4)


def test_other_binary_columns_are_not_printed_or_extracted(tmp_path, workdir):
    image = {"bytes": b"\x89PNG" * 1000, "path": "a.png"}
    frame = pd.DataFrame({"text": [b"a", b"b"], "label": [0, 1], "image": [image] * 2, "all": [[image]] * 2})
    frame.to_parquet(tmp_path / "t.parquet")
    item = prepare(tmp_path / "t.parquet", workdir=workdir).utterances[0]
    assert (item.text, item.clip) == ("a", None)
    assert max(map(len, item.meta.values())) < 100 and not (workdir / "extracted-media").exists()


def test_embedded_audio_is_not_all_in_memory(tmp_path, workdir):
    audio = [{"bytes": build_wav(index, 50_000), "path": None} for index in range(200)]
    build_dataset([0, 1] * 100, audio=audio).to_parquet(tmp_path / "t.parquet")
    prepare(build_dataset([0, 1]), workdir=workdir)  # Imports are not measured.
    tracemalloc.start()
    corpus = prepare(tmp_path / "t.parquet", workdir=workdir)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(corpus.with_clips()) == 200 and peak_bytes < sum(len(cell["bytes"]) for cell in audio) / 3


def test_extracted_clips_move_with_the_workspace_and_are_restored(tmp_path, workdir):
    prepare(build_dataset([0, 1], 50), name="memory", workdir=workdir)
    prepare(write_repository(tmp_path / "source", build_dataset_dict()), workdir=workdir)
    moved_workdir = workdir.rename(tmp_path / "moved")
    assert len(prepare("memory", workdir=moved_workdir).with_clips()) == 2
    assert len(prepare("source", workdir=moved_workdir).with_clips()) == 8
    shutil.rmtree(moved_workdir / "extracted-media")
    assert len(prepare("source", workdir=moved_workdir).with_clips()) == 8


@pytest.mark.parametrize("table_name", ["metadata.csv", "metadata.jsonl", "metadata.parquet"])
@pytest.mark.parametrize("has_one_table", [False, True])
def test_audiofolder_with_equal_file_names_in_each_part(tmp_path, workdir, table_name, has_one_table):
    relative_paths = [f"{part}/{name}.wav" for part in LABELS for name in "ab"]
    source = write_clips(tmp_path / "source", relative_paths)
    frame = pd.DataFrame({"file_name": relative_paths, "text": ["yes", "no"] * 3, "label": ["x", "y"] * 3})
    frames = {part: frame[:2].assign(file_name=["a.wav", "b.wav"]) for part in LABELS}
    for part, part_frame in ({"": frame} if has_one_table else frames).items():
        path = source / part / table_name
        if path.suffix == ".jsonl":
            part_frame.to_json(path, orient="records", lines=True)
        else:
            getattr(part_frame, f"to_{path.suffix[1:]}")(path, index=False)
    corpus = prepare(source, workdir=workdir)
    assert [item.clip.audio for item in corpus.utterances] == [source / path for path in relative_paths]
    assert (corpus.official.sizes, corpus.notes) == ([{"train": 2, "valid": 2, "test": 2}], ())


@pytest.mark.parametrize("pattern", ["{part}/{label}/1.wav", "audio/{label}/{part}/1.wav"])
def test_class_directories_give_labels_and_parts(tmp_path, workdir, pattern):
    keys = {
        pattern.format(part=part, label=label): (part, label) for part in LABELS for label in ("Car", "dog")
    }
    source = write_clips(tmp_path / "source", keys)
    write_text(source / "LICENSE.txt", "CC0")
    corpus = prepare(source, workdir=workdir)
    assert len(corpus) == 6
    for item in corpus.utterances:
        part, label = keys[item.clip.audio.relative_to(source).as_posix()]
        assert corpus.task.classes[item.label] == label.lower()
        assert item.id in corpus.official.folds[0][part.replace("validation", "valid")]


def test_ids_and_order_of_class_directories_hide_the_label_and_are_stable(tmp_path, workdir):
    source = write_clips(
        tmp_path / "source", [f"{name}/{name}{k}.wav" for name in ("bus", "train") for k in range(30)]
    )
    corpus = prepare(source, workdir=workdir)
    assert corpus.task.classes == ("bus", "train") and not corpus.official
    assert not any(
        name in f"{item.id}{item.text}{item.meta}" for item in corpus.utterances for name in ("bus", "train")
    )
    assert np.count_nonzero(np.diff([item.label for item in corpus.utterances])) > 15
    extended = prepare(write_clips(source, ["bus/a.wav"]), workdir=workdir)
    assert len(extended) == 61 and all(extended.by_id[item.id] == item for item in corpus.utterances)


def test_test_clips_outside_class_directories_are_unlabelled(tmp_path, workdir):
    source = write_clips(tmp_path / "source", ["train/a/1.wav", "train/b/1.wav", "test/1.wav"])
    assert [item.clip.audio for item in prepare(source, workdir=workdir).unlabelled] == [
        source / "test/1.wav"
    ]


@pytest.mark.parametrize(
    "relative_paths",
    [
        ["1.wav", "2.wav"],
        ["a/1.wav", "b/1.wav", "2.wav"],
        ["a/ann/1.wav", "b/bo/1.wav"],
        ["train/1.wav", "test/1.wav"],
    ],
)
def test_unclear_class_directories_are_refused(tmp_path, workdir, relative_paths):
    with pytest.raises(BenchtoolError, match="is not clear"):
        prepare(write_clips(tmp_path / "source", relative_paths), workdir=workdir)


def test_directory_names_with_other_words_are_parts(tmp_path, workdir):
    for name in ("train.100", "test_clean"):
        write_csv(tmp_path / name / "metadata.csv", "file_name,label", [("a.wav", 0), ("b.wav", 1)])
    assert prepare(tmp_path, workdir=workdir).official.sizes == [{"train": 2, "valid": 0, "test": 2}]


def test_hub_shards_take_precedence_over_another_table(tmp_path, workdir):
    write_shards(tmp_path, "data/{name}-{index:05}-of-00002.parquet", build_dataset_dict())
    write_csv(tmp_path / "speakers.csv", "name,age", [("Ann", 30)])
    corpus = prepare(tmp_path, workdir=workdir)
    assert len(corpus) == 8 and "speakers.csv" in corpus.notes[0]


def test_directories_are_not_classes_if_there_is_a_table(tmp_path, workdir):
    source = write_clips(tmp_path / "source", ["ann/1.wav", "bo/1.wav"])
    write_csv(
        source / "annotations" / "all.csv", "clip,emotion", [("ann/1.wav", "joy"), ("bo/1.wav", "fear")]
    )
    with pytest.raises(BenchtoolError, match="no column 'label'"):
        prepare(source, workdir=workdir)


@given(st.dictionaries(st.text("019ab_", min_size=1, max_size=5), st.integers(), min_size=1))
def test_json_object_is_keyed_by_id(tmp_path_factory, labels):
    path = tmp_path_factory.getbasetemp() / "keyed.json"
    path.write_text(
        json.dumps({key: {"label": label} for key, label in labels.items()}, indent=len(labels) % 2 or None)
    )
    assert {row["id"]: int(row["label"]) for row in read_table(path, ["label"]).rows} == labels


def test_json_object_of_columns_is_not_keyed_by_id(tmp_path, workdir):
    pd.DataFrame({"text": ["a", "b"], "label": [1, 0]}).to_json(tmp_path / "t.json")
    corpus = prepare(tmp_path / "t.json", workdir=workdir)
    assert [(item.id, item.text, item.label) for item in corpus.utterances] == [("0", "a", 1), ("1", "b", 0)]


def test_repeated_json_key_is_refused(tmp_path):
    write_text(tmp_path / "t.json", '{"a": {"label": 0}, "b": {"label": 1}, "a": {"label": 1}}')
    with pytest.raises(BenchtoolError, match="key 'a' more than once"):
        read_table(tmp_path / "t.json", ["label"])


def test_syntax_error_in_a_json_object_names_its_line(tmp_path):
    write_text(tmp_path / "t.json", '{\n"a": {"label": 0},\n"b": {"label": }\n}')
    with pytest.raises(BenchtoolError, match="line 3"):
        read_table(tmp_path / "t.json", ["label"])


def test_text_column_that_only_the_test_part_has_is_refused(tmp_path, workdir):
    write_csv(tmp_path / "train" / "metadata.csv", "file_name,label", [("a.wav", 0), ("b.wav", 1)])
    write_csv(tmp_path / "test" / "metadata.csv", "file_name,text,label", [("a.wav", "Oh", 0)])
    with pytest.raises(BenchtoolError, match="--text-column none"):
        prepare(tmp_path, workdir=workdir)
    assert len(prepare(tmp_path, columns=Columns(text="none"), workdir=workdir)) == 3
