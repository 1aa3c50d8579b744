"""Time `evaluate` under the `laptop` preset against another checkout, and on one core against two.

    python benchmarks/speed/training_speedup.py WORKSPACE --baseline CHECKOUT BASELINE_WORKSPACE

Each workspace holds the cleaned MUStARD++, in a format that its version reads. Both are copied, and an
untimed run stores the features and compiles the kernels. Each measurement is a new process, and includes
startup, the baselines and scoring. The output is Markdown. It needs an idle Linux machine with two cores.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from measure import SPEED_DIRECTORY, measure_process, print_header, print_row


def run_evaluation(checkout, workspace, model, seeds, assignments, core_count=2):
    shutil.rmtree(workspace / "runs", ignore_errors=True)
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:core_count]))
    return measure_process(
        *("env", "-u", "OMP_NUM_THREADS", f"PYTHONPATH={checkout}", "taskset", "-c", cores),
        *(
            sys.executable,
            "-P",
            "-m",
            "benchtool",
            "evaluate",
            "mustard++-r",
            "--model",
            model,
            "--seeds",
            seeds,
        ),
        *(f"--set={assignment}" for assignment in assignments),
        *("--device", "cpu", "--workdir", workspace, "--json"),
    )


def print_measurement(model, seeds, name, measurement, reference):
    print_row(
        model,
        seeds,
        name,
        f"{measurement.seconds:.1f} s",
        f"{measurement.cpu_seconds:.1f} s",
        f"{100 * measurement.result['metrics']['f1']:.1f}",
        f"{measurement.seconds / reference.seconds:.2f}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--baseline", nargs=2, type=Path, metavar=("CHECKOUT", "WORKSPACE"))
    parser.add_argument("--models", nargs="+", default=["mmci", "mcib"])
    parser.add_argument("--seeds", nargs="+", default=["1,2,3", "1"], help="the baseline runs the first list")
    parser.add_argument("--set", action="append", default=[], help="a setting of this checkout's runs")
    options = parser.parse_args()
    checkout = SPEED_DIRECTORY.resolve().parents[1]
    print_header("Five folds", "Model", "Seeds", "Run", "Time", "CPU time", "Weighted F1", "Ratio")
    with tempfile.TemporaryDirectory() as directory:
        current = checkout, shutil.copytree(options.workspace, Path(directory, "current"))
        baseline = options.baseline and (
            options.baseline[0].resolve(),
            shutil.copytree(options.baseline[1], Path(directory, "baseline")),
        )
        for model in options.models:
            run_evaluation(*current, model, "1", [*options.set, "epochs=1"])
            for seeds in options.seeds:
                reference = run_evaluation(*current, model, seeds, options.set)
                print_measurement(model, seeds, "Two cores", reference, reference)
                measurement = run_evaluation(*current, model, seeds, options.set, core_count=1)
                print_measurement(model, seeds, "One core", measurement, reference)
                if baseline and seeds == options.seeds[0]:
                    run_evaluation(*baseline, model, "1", ["epochs=1"])
                    measurement = run_evaluation(*baseline, model, seeds, [])
                    print_measurement(model, seeds, "Baseline, two cores", measurement, reference)


if __name__ == "__main__":
    main()
