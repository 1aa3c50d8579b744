"""A data directory in which MUStARD++ is a seeded random sample of its clips."""

import csv
import random

TABLE_NAME = "mustard++_text.csv"
SAMPLED_DATASETS = ("mustard++", "mustard++-raw")


def write_sample(data_directory, output_directory, clip_count, seed):
    """Link each dataset of `data_directory` into `output_directory`, and sample `SAMPLED_DATASETS`."""
    output_directory.mkdir(parents=True)
    for source in data_directory.iterdir():
        if source.name in SAMPLED_DATASETS:
            _write_scenes(source, output_directory / source.name, clip_count, seed)
        else:
            (output_directory / source.name).symlink_to(source)


def _write_scenes(source, target, clip_count, seed):
    clips = sorted(source.rglob("*_u.*"))
    clips = random.Random(seed).sample(clips, min(clip_count, len(clips)))
    scenes = {clip.stem.removesuffix("_u") for clip in clips}
    target.mkdir()
    for clip in clips:
        (target / clip.name).symlink_to(clip)
    with (source / TABLE_NAME).open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    with (target / TABLE_NAME).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *(row for row in rows if row[0] in scenes)])
