"""Write the reference that `clean mustard++ --cuts reference` follows: cuts, folds and balanced ids.

    python scripts/make_reference.py DATA/mustard++-raw --version 1

It aligns every clip with the default options, and balances the default folds. The 8-bit model rounds
differently on different processors, so a few times can differ from the published ones. Any change to a
published reference needs a new --version.
"""

import argparse
import tempfile
from pathlib import Path

import benchtool
from benchtool.cleaning.reference import REFERENCE_DIRECTORY
from benchtool.cleaning.service import write_reference

DATASET = "mustard++"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=Path, help="the official CSV and the uncut clips")
    parser.add_argument("--version", type=int, required=True)
    parser.add_argument("--output", type=Path, default=REFERENCE_DIRECTORY / f"{DATASET}.json")
    parser.add_argument("--workdir", type=Path, help="an empty directory, or that of an interrupted run")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary_directory:
        workdir = arguments.workdir or temporary_directory
        result = benchtool.clean(benchtool.prepare(DATASET, source=arguments.source, workdir=workdir))
        balanced_split = benchtool.split_balance(result.corpus).split
        reference = write_reference(arguments.output, result.corpus, balanced_split, arguments.version)
    balanced_count = sum(len(fold["test_balanced"]) for fold in reference.folds)
    print(result.describe())
    print(f"{arguments.output}: {len(reference.cuts):,} cuts, and {balanced_count:,} balanced items")


if __name__ == "__main__":
    main()
