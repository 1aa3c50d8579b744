"""The kept count, the verdict and the time of `split balance` on real tables and on a large synthetic one.

    python benchmarks/balance_tables.py DATA [NAME...]

DATA holds waterbirds/, meld/ and mosei/. NAME is one of those, or `large`: 200,000 synthetic rows in five
folds, with 10 imbalanced classes and 5,000 groups. Reading the table and drawing its folds are not timed.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import benchtool
from benchtool.splits.service.balanced_store import split_balance


def prepare_table(name, data_directory, workdir):
    if name == "waterbirds":
        table = pd.read_csv(data_directory / name / "metadata.csv").rename(columns={"y": "label"})
        table["split"] = table["split"].map({0: "train", 1: "valid", 2: "test"})
        return benchtool.prepare(table.rename(columns={"img_id": "id"}).assign(text=""), workdir=workdir)
    if name != "large":
        return benchtool.prepare(name, source=data_directory / name, workdir=workdir)
    rng, row_count = np.random.default_rng(0), 200_000
    labels = rng.choice(10, row_count, p=np.arange(1, 11) / 55)
    is_biased = rng.random((2, row_count)) < 0.2
    authors = 10 * rng.integers(500, size=row_count)
    table = {
        "text": "",
        "label": [f"class {label}" for label in labels],
        "author": authors + np.where(is_biased[0], labels, rng.integers(10, size=row_count)),
        "site": np.array(list("abc"))[np.where(is_biased[1], labels % 3, rng.integers(3, size=row_count))],
        "level": (rng.normal(size=row_count) + labels / 10).round(3),
    }
    return benchtool.prepare(pd.DataFrame(table), workdir=workdir)


def main(data_directory, *names):
    for name in names or ("waterbirds", "meld", "mosei", "large"):
        with tempfile.TemporaryDirectory() as workdir:
            corpus = prepare_table(name, Path(data_directory), workdir)
            benchtool.find_split(corpus)
            start_cpu, start_wall = time.process_time(), time.perf_counter()
            result = split_balance(corpus)
            cpu_seconds, wall_seconds = time.process_time() - start_cpu, time.perf_counter() - start_wall
        certificate = result.certificate
        print(f"{name}: {result.describe()}; {cpu_seconds:.1f} CPU s, {wall_seconds:.1f} s")
        print(f"  {certificate['round_count']} rounds on {', '.join(result.cues)}. {certificate['reason']}")
        for probe in certificate["probes"]:
            scores = f"{probe['before']:.3f} -> {probe['after']:.3f}"
            print(f"  {probe['name']}: {scores} (chance {certificate['chance']:.3f})", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
