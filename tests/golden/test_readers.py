"""Pin the readers' output to `READERS_VERSION`. If it changes, increment the version and add an entry."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from benchtool.datasets.readers import reading
from tests.sources import label_csv, mag_content, mmsa_content, write_csd, write_csv, write_pickle

EXPECTED_BY_VERSION = {
    2: {
        "table": {
            "task": "0|1|None|en|True|None|speaker",
            "id": "007|8|9",
            "text": "It’s fine|Oh, great|Thanks",
            "label": "1|0|1",
            "context": "Well?||",
            "clip": "a.wav|b.mp4|",
            "meta.speaker": "Ann|Bo|Ann",
            "train": "007",
            "valid": "8",
            "test": "9",
        },
        "directory": {
            "task": "3.0|en|False|None|None",
            "id": "train_0|train_1|train_2|valid_0|test_0|test_1",
            "text": "a|b|c|d|C|e",
            "label": "-1.5|2.0|0.0|1.0|0.0|3.0",
            "train": "train_0|train_1",
            "valid": "valid_0",
            "test": "test_0|test_1",
        },
        "scenes": {
            "task": "0|1|None|en|False|scene|None",
            "id": "0|1|2|3|4|5|6|7|8|9|10|11|12|13|14|15|16|17|18|19",
            "label": "0|1|0|1|0|1|0|1|0|1|0|1|0|1|0|1|0|1|0|1",
            "meta.episode": "0|0|0|0|0|0|0|0|0|0|1|1|1|1|1|1|1|1|1|1",
            "meta.scene": "0_0|0_0|0_1|0_1|0_2|0_2|0_3|0_3|0_4|0_4|1_0|1_0|1_1|1_1|1_2|1_2|1_3|1_3|1_4|1_4",
        },
        "mustard++": {
            "task": "not sarcastic|sarcastic|None|en|True|None|speaker",
            "id": "1_60|2_1",
            "text": "Oh, great.|Hi.",
            "label": "1|0",
            "context": "Well?|",
            "clip": "1_60_u.mp4|",
            "meta.speaker": "B|A",
        },
        "mustard": {
            "task": "not sarcastic|sarcastic|None|en|True|None|None",
            "id": "1_0|1_1",
            "text": "line 0|line 1",
            "label": "1|0",
            "context": "Well?|Well?",
            "train": "1_1",
            "test": "1_0",
        },
        "meld": {
            "task": "anger|joy|None|en|True|dialogue_id|None",
            "id": "train_dia0_utt0|train_dia0_utt1|dev_dia0_utt0|dev_dia0_utt1|test_dia0_utt0|test_dia0_utt1",
            "text": "Well?|No|Well?|No|Well?|No",
            "label": "1|0|1|0|1|0",
            "context": "|Well?||Well?||Well?",
            "clip": "|||||final_videos_testdia0_utt1.mp4",
            "meta.dialogue_id": "train_dia0|train_dia0|dev_dia0|dev_dia0|test_dia0|test_dia0",
            "meta.utterance_id": "0|1|0|1|0|1",
            "train": "train_dia0_utt0|train_dia0_utt1",
            "valid": "dev_dia0_utt0|dev_dia0_utt1",
            "test": "test_dia0_utt0|test_dia0_utt1",
        },
        "mag": {
            "task": "3.0|en|True|video_id|None",
            "id": "-vid_A$_$1|-vid_A$_$2|0012$_$1|0012$_$2|zed$_$1|zed$_$2",
            "text": "an unforgettably good film|i didn't like it|so so|awful|loved every minute|never again",
            "label": "2.2|-1.4|0.0|-3.0|2.8|-0.2",
            "meta.video_id": "-vid_A|-vid_A|0012|0012|zed|zed",
            "train": "-vid_A$_$1|-vid_A$_$2",
            "valid": "0012$_$1|0012$_$2",
            "test": "zed$_$1|zed$_$2",
            "features.video": "words|4x3:2.50|4x3:2.50|2x3:1.50|1x3:1.00|3x3:2.00|2x3:1.50",
            "features.audio": "words|4x5:102.50|4x5:102.50|2x5:101.50|1x5:101.00|3x5:102.00|2x5:101.50",
        },
        "mmsa": {
            "task": "3.0|en|True|video_id|None",
            "id": "-vid_A$_$1|-vid_A$_$2|0012$_$1|0012$_$2|zed$_$1|zed$_$2",
            "text": "AN UNFORGETTABLY GOOD FILM|I DIDN'T LIKE IT|SO SO|AWFUL|LOVED EVERY MINUTE|NEVER AGAIN",
            "label": "2.2|-1.4|0.0|-3.0|2.8|-0.2",
            "meta.video_id": "-vid_A|-vid_A|0012|0012|zed|zed",
            "train": "-vid_A$_$1|-vid_A$_$2",
            "valid": "0012$_$1|0012$_$2",
            "test": "zed$_$1|zed$_$2",
            "features.text": "words|4x4:5.00|4x4:3.75|2x4:1.50|1x4:1.00|3x4:2.00|2x4:1.50",
            "features.audio": "time|3x5:1.00|3x5:1.00|3x5:1.00|3x5:1.00|3x5:1.00|3x5:1.00",
            "features.video": "time|2x2:0.50|2x2:0.50|2x2:0.50|2x2:0.50|2x2:0.50|2x2:0.50",
        },
        "csd": {
            "task": "3.0|en|True|video_id|None",
            "id": "v$_$1|v$_$2",
            "text": "good|no",
            "label": "1.8|-1.0",
            "meta.video_id": "v|v",
            "features.audio": "words|1x1:2.00|1x1:5.00",
        },
    }
}

EXPECTED_BY_VERSION[3] = EXPECTED_BY_VERSION[2] | {
    "hub": {
        "task": "wry|calm|None|en|True|None|None",
        "id": "train_0|train_1|test_0|test_1",
        "text": "train 0|train 1|test 0|test 1",
        "label": "0|1|0|1",
        "clip": "0.wav|1.wav|0.wav|1.wav",
        "train": "train_0|train_1",
        "test": "test_0|test_1",
    },
    "classes": {
        "task": "calm|wry|None|en|True|None|None",
        "id": "clip-793c4bf3935a|clip-c030a6afa90a",
        "label": "0|1",
        "clip": "b.wav|a.wav",
    },
}


def write_hub_repository(directory):
    metadata = {"info": {"features": {"label": {"_type": "ClassLabel", "names": ["wry", "calm"]}}}}
    (directory / "data").mkdir()
    for part in ("train", "test"):
        rows = [{"audio": {"path": f"{k}.wav"}, "text": f"{part} {k}", "label": k} for k in range(2)]
        table = pa.Table.from_pylist(rows, metadata={"huggingface": json.dumps(metadata)})
        pyarrow.parquet.write_table(table, directory / "data" / f"{part}-00000-of-00001.parquet")
    return "table", directory


def write_class_directories(directory):
    for name in ("wry/a.wav", "calm/b.wav"):
        (directory / name).parent.mkdir()
        (directory / name).touch()
    return "table", directory


def write_table(directory):
    rows = [
        ["007", " It\x92s  fine ", "Yes", "train", "a.wav", '["Well?"]', "Ann"],
        ["8", "Oh, great", "no", "dev", "b.mp4", "", "Bo"],
        ["9", "Thanks", "TRUE", "test", "", "", "Ann"],
    ]
    return "table", write_csv(directory / "lines.csv", "id,Sentence,label,split,media,context,speaker", rows)


def write_directory(directory):
    rows_by_name = {
        "train": [["a", -1.5], ["b", 2], ["c", 0]],
        "devset": [["d", 1]],
        "eval": [["C", 0], ["e", 3]],
        "test_predictions": [["e", 1]],
    }
    for name, rows in rows_by_name.items():
        write_csv(directory / f"{name}.csv", "text,label", rows)
    return "table", directory


def write_scenes(directory):
    rows = [[k % 2, k // 10, k // 2 % 5] for k in range(20)]
    return "table", write_csv(directory / "scenes.csv", "label,episode,scene", rows)


def write_mustardpp(directory):
    rows = [["1_60", "Well?", "A", ""], ["1_60", "Oh, great.", "B", "1.0"], ["2_1", "Hi.", "A", "0"]]
    write_csv(directory / "mustard++_text.csv", "SCENE,SENTENCE,SPEAKER,Sarcasm", rows)
    (directory / "1_60_u.mp4").touch()
    return "mustard++", directory


def write_mustard(directory):
    records = {f"1_{k}": {"utterance": f"line {k}", "context": ["Well?"], "sarcasm": k == 0} for k in (0, 1)}
    (directory / "sarcasm_data.json").write_text(json.dumps(records))
    write_pickle(directory / "split_indices.p", [([1], [0])])
    return "mustard", directory


def write_meld(directory):
    for part in ("train", "dev", "test"):
        rows = [["Well?", "joy", 0, 0], ["No", "anger", 0, 1]]
        write_csv(directory / f"{part}_sent_emo.csv", "Utterance,Emotion,Dialogue_ID,Utterance_ID", rows)
    (directory / "final_videos_testdia0_utt1.mp4").touch()
    return "meld", directory


def write_mag(directory):
    label_csv(directory)
    write_pickle(directory / "mosi.pkl", mag_content())
    return "mosi", directory


def write_mmsa(directory):
    return "mosi", write_pickle(directory / "mosi.pkl", mmsa_content(aligned=False))


def write_sequences(directory):
    write_csd(directory / "a.csd", "All Labels", {"v": ([[1.8], [-1.0]], [[0, 2], [2, 3]])})
    write_csd(directory / "b.csd", "COVAREP", {"v": ([[1.0], [4], [5]], [[0, 1], [1, 2], [2, 3]])})
    write_csd(directory / "c.csd", "words", {"v": ([[b"good"], [b"no"]], [[0, 1.5], [2, 3]])})
    return "mosi", directory


SOURCE_WRITERS = {
    "table": write_table,
    "directory": write_directory,
    "hub": write_hub_repository,
    "classes": write_class_directories,
    "scenes": write_scenes,
    "mustard++": write_mustardpp,
    "mustard": write_mustard,
    "meld": write_meld,
    "mag": write_mag,
    "mmsa": write_mmsa,
    "csd": write_sequences,
}


def summarize_result(result):
    """Reduce a `ReadResult` to strings, with a field's values joined by `|` and empty fields omitted."""
    corpus, items = result.corpus, result.corpus.utterances
    fields = {
        "task": [*corpus.task.classes, corpus.task.limit, corpus.language, corpus.transcript, *corpus.groups],
        "id": [item.id for item in items],
        "text": [item.text for item in items],
        "label": [item.label for item in items],
        "context": ["/".join(item.context) for item in items],
        "clip": [item.clip.audio.name if item.clip else "" for item in items],
        **{f"meta.{column}": corpus.get_column(column) for column in corpus.columns},
        **(corpus.official.folds[0] if corpus.official else {}),
    }
    for stream, features in result.features.items():
        summaries = [f"{len(rows)}x{rows.shape[1]}:{np.mean(rows):.2f}" for _, rows in features.arrays]
        fields[f"features.{stream}"] = [features.steps, *summaries]
    return {name: "|".join(map(str, values)) for name, values in fields.items() if any(values)}


@pytest.mark.parametrize("source_name", SOURCE_WRITERS)
def test_reader_output_matches_version(tmp_path, source_name):
    reader, source = SOURCE_WRITERS[source_name](tmp_path)
    expected = EXPECTED_BY_VERSION[reading.READERS_VERSION][source_name]
    assert summarize_result(reading.read(reader, source, {})) == expected
