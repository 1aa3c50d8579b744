"""The time and memory of `audit-model` on a large synthetic table, and whether it finds planted shortcuts.

    python benchmarks/large_model_audit.py [--rows 20000,200000] [--wide] [--keep DIRECTORY]

The dataset has 50 columns: id, text, label, and categories of low and high cardinality, numbers, dates,
identifiers and free text. The predictions follow `source`, which predicts the label, and `number_0`, which
does not. They are independent of every other column given the label. With --wide, the table of predictions
repeats all 50 columns. Each size is run from an empty workspace, and then again.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

PLANTED_CUES = {"source", "number_0"}
VOCABULARY_SIZE = 20_000


def draw_zipf(rng: np.random.Generator, value_count: int, size: int) -> np.ndarray:
    weights = 1 / np.arange(1, value_count + 1)
    return rng.choice(value_count, size, p=weights / weights.sum())


def generate_texts(rng: np.random.Generator, row_count: int, mean_word_count: int) -> list[str]:
    letters = rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (VOCABULARY_SIZE, 8))
    vocabulary = np.array(["".join(row[: rng.integers(3, 9)]) for row in letters], object)
    lengths = 2 + rng.poisson(mean_word_count - 2, row_count)
    words = np.split(vocabulary[draw_zipf(rng, VOCABULARY_SIZE, lengths.sum())], lengths.cumsum()[:-1])
    endings = rng.choice([".", "!", "?", ""], row_count)
    return [" ".join(line).capitalize() + ending for line, ending in zip(words, endings, strict=True)]


def generate_tables(row_count: int) -> tuple[pd.DataFrame, np.ndarray]:
    """The dataset, and a prediction for each of its rows."""
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=row_count)
    source = labels ^ (rng.random(row_count) < 0.3)
    columns = {
        "id": [f"item_{index:07d}" for index in rng.permutation(row_count)],
        "text": generate_texts(rng, row_count, 12),
        "label": labels,
        "source": np.array(["forum", "news"])[source],
        "speaker": [f"user{code}" for code in draw_zipf(rng, row_count // 20, row_count)],
        "title": generate_texts(rng, row_count, 5),
        "request": [f"{value:016x}" for value in rng.integers(2**63, size=row_count)],
        "created": np.datetime64("2020-01-01") + rng.integers(1500, size=row_count),
    }
    for index in range(18):
        values = np.array([f"{chr(97 + index)}{chr(97 + code)}" for code in range(2 + index)], object)
        columns[f"category_{index}"] = values[draw_zipf(rng, len(values), row_count)]
    for index, value_count in enumerate((50, 100, 300, 1000, 3000, 10_000)):
        columns[f"group_{index}"] = [f"g{index}-{code}" for code in draw_zipf(rng, value_count, row_count)]
    for index in range(12):
        columns[f"number_{index}"] = rng.normal(size=row_count).round(2 + index % 4)
    for index in range(6):
        columns[f"count_{index}"] = rng.poisson(3**index, row_count)
    table = pd.DataFrame(columns)
    for name in ("category_3", "group_1", "number_5"):
        table[name] = table[name].mask(rng.random(row_count) < 0.1)
    logits = (2 * labels - 1) + 0.5 * (2 * source - 1) + 0.4 * table["number_0"].to_numpy()
    return table, 1 * (logits + rng.logistic(size=row_count) > 0)


def write_tables(directory: Path, row_count: int, is_wide: bool) -> None:
    table, predictions = generate_tables(row_count)
    directory.mkdir(parents=True, exist_ok=True)
    table.to_csv(directory / "large.csv", index=False)
    kept_columns = table if is_wide else table[["id"]]
    kept_columns.assign(prediction=predictions).to_csv(directory / "predictions.csv", index=False)


def measure_audit(directory: Path) -> str:
    arguments = ["audit-model", "predictions.csv", "large.csv", "--workdir", "work", "--json"]
    start_time = time.monotonic()
    with (directory / "result.json").open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "benchtool", *arguments], cwd=directory, stdout=output
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"audit-model failed with wait status {status}")
    seconds, result = time.monotonic() - start_time, json.loads((directory / "result.json").read_text())
    relies = set(result["relies"])
    return (
        f"{seconds:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU, "
        f"{usage.ru_maxrss / 2**20:.2f} GiB; {len(result['findings'])} cues; "
        f"planted cues found: {len(relies & PLANTED_CUES)} of "
        f"{len(PLANTED_CUES)}; others: {sorted(relies - PLANTED_CUES)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", default="20000,200000")
    parser.add_argument("--wide", action="store_true")
    parser.add_argument("--keep", type=Path, help="A new directory in which to keep the tables and results.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        for row_count in map(int, options.rows.split(",")):
            directory = Path(options.keep or temporary_directory, str(row_count))
            # A child's peak memory starts at its parent's, so the tables are generated in another process.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write_tables, directory, row_count, options.wide).result()
            for name in ("first run", "second run"):
                print(f"{row_count:,} rows, {name}: {measure_audit(directory)}", flush=True)


if __name__ == "__main__":
    main()
