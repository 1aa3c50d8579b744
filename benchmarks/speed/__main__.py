"""Time and peak memory of every command, through the command line and the Python API, and of peer tools.

    python benchmarks/speed DATA --mmsa mmsa/bin/python --whisperx peer/bin/python

DATA holds mustard++/ with its clips, mustard++-raw/, mosei/ and mosi/. The files in benchmarks/peers say
how to create the peers' environments; a peer whose option is omitted is skipped. Each measurement is a new
process, and includes startup but no model download. The output is Markdown. It needs an idle Linux machine.
"""

import argparse
import os
import tempfile
from pathlib import Path

import commands
import measure
import pipeline
import sample
import versus

PARTS = {
    "pipeline": pipeline.benchmark_pipeline,
    "start-up": commands.benchmark_startup,
    "demo": commands.benchmark_demo,
    "clips": commands.benchmark_clips,
    "reference": commands.benchmark_reference_cuts,
    "mosei": commands.benchmark_mosei,
    "store": commands.benchmark_feature_store,
    "import": commands.benchmark_large_import,
    "cutting": versus.benchmark_cutting,
    "extraction": versus.benchmark_extraction,
    "training": versus.benchmark_training,
    "cores": versus.benchmark_cores,
    "steps": versus.benchmark_training_steps,
}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data", type=lambda text: Path(text).resolve())
parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
parser.add_argument("--mmsa", metavar="PYTHON", help="the Python that has MMSA")
parser.add_argument("--whisperx", metavar="PYTHON", help="the Python that has WhisperX")
parser.add_argument("--models", nargs="+", choices=versus.MMSA_MODELS, default=list(versus.MMSA_MODELS))
parser.add_argument("--seeds", default="1", help="seeds of the models that are compared with MMSA's")
parser.add_argument("--epochs", type=int, default=6, help="epochs of the models with frozen text")
parser.add_argument("--tuned-epochs", type=int, default=1, help="epochs of the models that fine-tune BERT")
parser.add_argument(
    "--scratch", type=Path, help="keep each part's workspaces here, so that features are reused"
)
parser.add_argument("--copies", type=int, nargs="+", default=[1, 10], help="MOSEI's sizes, in copies")
parser.add_argument("--api-copies", type=int, default=10, help="the most copies to time through the API too")
parser.add_argument("--protocol", type=int, default=4, help="protocol of the large pickle")
parser.add_argument(
    "--baseline", type=lambda text: Path(text).resolve(), help="an older checkout, for the part `pipeline`"
)
parser.add_argument(
    "--set", action="append", default=[], help="a setting of this checkout's run in that part"
)
parser.add_argument("--sample", type=int, metavar="N", help="use N random clips of MUStARD++")
parser.add_argument("--sample-seed", type=int, default=0)
parser.add_argument(
    "--cpu-time", action="store_true", help="report each process's CPU time, not wall-clock time"
)
options = parser.parse_args()
if options.baseline and not (options.baseline / "benchtool" / "__main__.py").is_file():
    parser.error(f"--baseline must be a checkout of benchtool, got {options.baseline}")
measure.use_cpu_time = options.cpu_time

print(f"{len(os.sched_getaffinity(0))} cores, bf16: {'bf16' in Path('/proc/cpuinfo').read_text()}")
with tempfile.TemporaryDirectory() as data_directory:
    if options.sample:
        sample.write_sample(options.data, Path(data_directory, "data"), options.sample, options.sample_seed)
        options.data = Path(data_directory, "data")
        print(f"A sample of {options.sample} clips, with seed {options.sample_seed}")
    for part in options.parts:
        with tempfile.TemporaryDirectory() as temporary_directory:
            (part_directory := Path(options.scratch or temporary_directory, part).resolve()).mkdir(
                parents=True, exist_ok=True
            )
            PARTS[part](options, part_directory)
