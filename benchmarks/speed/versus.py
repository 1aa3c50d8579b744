"""Compare benchtool with peer tools on the same inputs."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from statistics import mean, median

from measure import SPEED_DIRECTORY, measure_process, print_header, print_row, run_benchtool, run_task

PEERS_DIRECTORY = SPEED_DIRECTORY.parent / "peers"
BERT_SETTINGS = {"text_encoder": "google-bert/bert-base-uncased", "text_layers": 1}
# The batch sizes, widths and inputs match MMSA's for MOSI, so PCA is disabled.
BASE_SETTINGS = {
    "input_width": 0,
    "average_weights": False,
    "retries": 0,
    "learning_rate": 1e-3,
    "epochs": 12,
}
FINE_TUNING_SETTINGS = {"fine_tune": True, **BERT_SETTINGS}
MMSA_MODELS = {
    "tfn": ("tfn", {"batch_size": 32, "audio_width": 32, "video_width": 128}),
    "lmf": ("lmf", {"batch_size": 64, "text_width": 64, "video_width": 128, "rank": 3}),
    "mult": ("mult", {"batch_size": 16, "width": 50, "heads": 10, "layers": 4, "kernel": 5}),
    "misa": (
        "misa",
        {
            "batch_size": 16,
            "width": 128,
            "audio_width": 0,
            "video_width": 0,
            "feed_width": 2048,
            **FINE_TUNING_SETTINGS,
        },
    ),
    "mag": ("bert_mag", {"batch_size": 32, **FINE_TUNING_SETTINGS}),
}
"""MMSA's name for each model, and benchtool's settings."""


def benchmark_cutting(options, scratch_directory):
    source = options.data / "mustard++"
    run_task("write_clip_table", source, scratch_directory / "clips.csv", directory=scratch_directory)
    print_header("Cutting", "", "benchtool", "Memory", "WhisperX script", "Memory", "Ratio")
    for mode, flag in (("video", "--video"), ("audio", "--no-video")):
        benchtool_run = run_benchtool(
            "clean", "mustard++", "--source", source, flag, directory=scratch_directory / mode
        )
        peer_cells = ["", "", ""]
        if options.whisperx:
            peer_run = measure_process(
                options.whisperx,
                PEERS_DIRECTORY / "cut_whisperx.py",
                "clips.csv",
                "peer",
                mode,
                directory=scratch_directory,
            )
            peer_cells = [*peer_run.cells, f"{peer_run.seconds / benchtool_run.seconds:.1f}"]
        print_row(f"`{flag}`", *benchtool_run.cells, *peer_cells)


def benchmark_extraction(options, scratch_directory):
    run_benchtool("clean", "mustard++", "--source", options.data / "mustard++", directory=scratch_directory)
    dataset_directory = scratch_directory / "work" / "datasets" / "mustard++-r"
    print_header("Extraction", "Run", "benchtool", "Memory", "Plain script", "Memory", "Ratio")
    for run in ("warm-up", 1, 2):  # librosa compiles on its first use in an environment.
        shutil.rmtree(dataset_directory / "features", ignore_errors=True)
        benchtool_run = run_benchtool(
            "extract", "--set", "context=false", "--set", "speech_encoder=none", directory=scratch_directory
        )
        peer_run = measure_process(
            sys.executable,
            PEERS_DIRECTORY / "extract_plainly.py",
            dataset_directory,
            scratch_directory / "plain",
        )
        print_row(
            run, *benchtool_run.cells, *peer_run.cells, f"{peer_run.seconds / benchtool_run.seconds:.2f}"
        )
    agreement = run_task(
        "compute_feature_agreement", scratch_directory / "plain", directory=scratch_directory
    )
    print(f"\n{agreement.output}")


def benchmark_training(options, scratch_directory):
    (scratch_directory / "mosi.pkl").unlink(missing_ok=True)
    run_task("export_mosi_for_mmsa", options.data / "mosi", "mosi.pkl", directory=scratch_directory)
    print_header(
        "Training on MOSI", "Model", "By", "Epoch", "Epochs", "Acc2, non-zero", "MAE", "Memory", "Ratio"
    )
    for model in options.models:
        mmsa_name, settings = MMSA_MODELS[model]
        epochs = options.tuned_epochs if "fine_tune" in settings else options.epochs
        runs = {
            "benchtool": run_task(
                "time_fits",
                model,
                BASE_SETTINGS | settings | {"epochs": epochs},
                options.seeds,
                directory=scratch_directory,
            )
        }
        if options.mmsa:
            arguments = ["mosi.pkl", "--model", mmsa_name, "--seeds", options.seeds, "--epochs", epochs]
            runs["MMSA"] = measure_process(
                options.mmsa, PEERS_DIRECTORY / "train_mmsa.py", *arguments, directory=scratch_directory
            )
        epoch_seconds = {
            name: median(
                end - start for fit in measurement.result for start, end in pairwise(fit["timestamps"])
            )
            for name, measurement in runs.items()
        }
        for name, measurement in runs.items():
            fits = measurement.result
            print_row(
                model,
                name,
                f"{epoch_seconds[name]:.2f} s",
                f"{mean(len(fit['timestamps']) - 1 for fit in fits):.0f}",
                f"{100 * mean(fit['acc2_non0'] for fit in fits):.1f}",
                f"{mean(fit['mae'] for fit in fits):.3f}",
                measurement.cells[1],
                f"{epoch_seconds['MMSA'] / epoch_seconds[name]:.1f}"
                if name != "MMSA" and options.mmsa
                else "",
            )


def benchmark_cores(options, scratch_directory):
    """Five folds and three seeds on the cleaned MUStARD++, with its features stored."""
    source = options.data / "mustard++-raw"
    run_benchtool(
        "clean", "mustard++", "--source", source, "--cuts", "reference", directory=scratch_directory
    )

    def run_evaluation(model, *extra_arguments, command_prefix=(), workdir="work", seeds="1,2,3"):
        shutil.rmtree(scratch_directory / workdir / "runs", ignore_errors=True)
        command = ["evaluate", "--model", model, "--seeds", seeds, *extra_arguments, "--workdir", workdir]
        return measure_process(
            *command_prefix,
            sys.executable,
            "-P",
            "-m",
            "benchtool",
            *command,
            "--json",
            directory=scratch_directory,
        )

    def print_comparison(name, measurement, reference):
        print_row(
            name,
            f"{measurement.seconds:.1f} s",
            f"{100 * measurement.result['metrics']['f1']:.1f}",
            f"{measurement.seconds / reference.seconds:.2f}",
        )

    run_evaluation("mmci", "--set", "epochs=1", seeds="1")
    shutil.copytree(scratch_directory / "work", scratch_directory / "other", dirs_exist_ok=True)
    print_header("Cores", "Command", "Time", "Weighted F1", "Against the default")
    print_comparison("MMCI, by default", default_run := run_evaluation("mmci"), default_run)
    print_comparison(
        "On one core",
        run_evaluation("mmci", command_prefix=("taskset", "-c", min(os.sched_getaffinity(0)))),
        default_run,
    )
    print_comparison("`--jobs 2`", run_evaluation("mmci", "--jobs", 2), default_run)
    with ThreadPoolExecutor(2) as pool:
        concurrent_runs = list(
            pool.map(lambda workdir: run_evaluation("mmci", workdir=workdir), ("work", "other"))
        )
    print_comparison("Two commands at once", max(concurrent_runs), default_run)


def benchmark_training_steps(options, scratch_directory):
    run_benchtool("clean", "mustard++", "--source", options.data / "mustard++", directory=scratch_directory)
    seconds_by_network = run_task("time_training_steps", directory=scratch_directory).result
    print_header("A fine-tuning step on the real clips", "Network", "First pass", "A step after it", "Ratio")
    for name, (first_pass_seconds, step_seconds) in seconds_by_network.items():
        print_row(
            name,
            f"{first_pass_seconds:.0f} s",
            f"{1000 * step_seconds:.0f} ms",
            f"{step_seconds / seconds_by_network['encoder'][1]:.2f}",
        )
