"""Measure each command in an empty workspace, repeated with its results cached, and as an API call."""

import shlex
import sys

from measure import measure_process, print_header, print_row, run_benchtool, run_task

SMALL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

# A step is (command, API call). `c` is the current dataset; {0} and {1} are the first two run directories.
AUDIT_STEP = ("audit-shortcuts", "audit_shortcuts(c)")
SPLIT_STEPS = [
    ("split folds", "split_folds(c)"),
    ("split ood", "split_ood(c)"),
    ("split import --from {splits}/folds.json", "import_split(c, ['{splits}/folds.json'])"),
]
RESULT_STEPS = [
    ("score {0}/seed-1/predictions.csv", "score(c, '{0}/seed-1/predictions.csv')"),
    ("compare {0} {1}", "compare(['{0}', '{1}'])"),
    ("report", "write_report()"),
    ("export", "export(c)"),
]
CLIP_STEPS = [
    ("clean", "clean(c)"),
    AUDIT_STEP,
    *SPLIT_STEPS,
    ("extract", "extract(c, syntax=True)"),
    ("evaluate --model mmci", "evaluate(c, 'mmci')"),
    ("evaluate --model mcib", "evaluate(c, 'mcib')"),
    ("tune --model linear --trials 2", "tune(c, 'linear', trials=2)"),
    ("predict {0} --text Great. --media {clip}", "predict('{0}', texts=['Great.'], media=['{clip}'])"),
    *RESULT_STEPS,
]
TEXT_STEPS = [
    AUDIT_STEP,
    *SPLIT_STEPS,
    (
        f"extract --no-syntax --set text_encoder={SMALL_ENCODER}",
        f"extract(c, settings=dict(text_encoder='{SMALL_ENCODER}'))",
    ),
    *(
        (
            f"evaluate --model {model} --set epochs=1 --set text_encoder={SMALL_ENCODER}",
            f"evaluate(c, '{model}', settings=dict(epochs=1, text_encoder='{SMALL_ENCODER}'))",
        )
        for model in ("mcib", "linear")
    ),
    *RESULT_STEPS,
]


def benchmark_startup(options, scratch_directory):
    seconds = sorted(measure_process(sys.executable, "-m", "benchtool", "--help").seconds for _ in range(5))
    print(f"\n--help: {seconds[2]:.2f} s, the median of 5")
    _measure_steps("With no data", [("recipes", None), ("doctor", "doctor()")], scratch_directory)


def benchmark_demo(options, scratch_directory):
    steps = [("demo", "demo()"), ("run demo", "run_recipe('demo')")]
    _measure_steps("The demo, whole", steps, scratch_directory / "whole")
    _measure_steps(
        "The demo, by command",
        [("prepare demo", "prepare('demo')"), *CLIP_STEPS],
        scratch_directory / "parts",
    )


def benchmark_clips(options, scratch_directory):
    _measure_steps(
        "The real clips",
        [_build_prepare_step("mustard++", options.data / "mustard++"), *CLIP_STEPS],
        scratch_directory,
    )


def benchmark_reference_cuts(options, scratch_directory):
    """`clean --cuts reference` on all clips, in an empty workspace."""
    print_header("Reference cuts", "Run", "Time", "Memory", "CPU time", "Cuts accepted")
    command = ["clean", "mustard++", "--source", options.data / "mustard++-raw", "--cuts", "reference"]
    for name in ("first", "repeated"):
        run = run_benchtool(*command, directory=scratch_directory)
        print_row(name, *run.cells, f"{run.cpu_seconds:.1f} s", run.result["reference"]["accepted_count"])


def benchmark_mosei(options, scratch_directory):
    measurements = {}
    for copy_count in options.copies:
        directory = scratch_directory / str(copy_count)
        run_task("enlarge_mosei", options.data / "mosei" / "label.csv", directory / "data", copy_count)
        steps = [_build_prepare_step("mosei", directory / "data"), *TEXT_STEPS]
        measurements[copy_count] = _measure_steps(
            f"MOSEI x {copy_count}", steps, directory, include_api=copy_count <= options.api_copies
        )
        stored_bytes = sum(
            path.stat().st_size for path in directory.glob("cli/work/datasets/*/features/*/*/*")
        )
        print(f"\nThe feature store holds {stored_bytes / 1e9:.2f} GB.")
    min_copies, max_copies = min(measurements), max(measurements)
    print_header(f"Growth at {max_copies / min_copies:g} times the size", "Command", "Time", "Memory")
    for name, smallest in measurements[min_copies].items():
        largest = measurements[max_copies][name]
        print_row(
            name, f"{largest.seconds / smallest.seconds:.1f}", f"{largest.gigabytes / smallest.gigabytes:.1f}"
        )


def benchmark_feature_store(options, scratch_directory):
    """The same items, with synthetic audio of ten times as many steps."""
    print_header("A tenfold store", "Steps for each item", "Store", "Model", "Time", "Memory")
    for step_count in (12, 120):
        (directory := scratch_directory / str(step_count)).mkdir(exist_ok=True)
        byte_count = run_task(
            "attach_noise", options.data / "mosei", step_count, 300, directory=directory
        ).result
        for model in ("linear", "lmf"):
            command = ["evaluate", "mosei", "--model", model, "--modalities", "audio", "--set", "epochs=1"]
            print_row(
                step_count,
                f"{byte_count / 1e9:.2f} GB",
                model,
                *run_benchtool(*command, "--force", directory=directory).cells,
            )


def benchmark_large_import(options, scratch_directory):
    path, audio_path = scratch_directory / "aligned_50.pkl", options.data / "mosi" / "audio_pooled.csv"
    run_task("write_large_pickle", path, options.data / "mosei" / "label.csv", 2.15, options.protocol)
    _measure_steps(
        f"A synthetic pickle of {path.stat().st_size / 1e9:.2f} GB",
        [_build_prepare_step("mosei", path)],
        scratch_directory,
    )
    attach_step = (
        f"attach --audio {shlex.quote(str(audio_path))}",
        f"attach(c, 'audio', {str(audio_path)!r})",
    )
    _measure_steps(
        "MOSI",
        [_build_prepare_step("mosi", options.data / "mosi"), attach_step, *SPLIT_STEPS],
        scratch_directory,
    )


def _build_prepare_step(name, source):
    return f"prepare {name} --source {shlex.quote(str(source))}", f"prepare({name!r}, source={str(source)!r})"


def _measure_steps(title, steps, scratch_directory, include_api=True):
    """Run `steps` as commands, and as API calls in another workspace. Returns each command's measurement."""
    print_header(title, "Command", "Time", "Memory", "Repeated", "By API", "Memory", "Imports torch")
    scratch_directory.mkdir(exist_ok=True)
    measurements, run_paths, placeholders = {}, [], {}
    for command, api_call in steps:
        arguments = shlex.split(command.format(*run_paths, **placeholders))
        first_run, repeated_run = (
            run_benchtool(*arguments, directory=scratch_directory / "cli") for _ in range(2)
        )
        api_cells = ["", "", ""]
        if api_call and include_api:
            (scratch_directory / "api").mkdir(exist_ok=True)
            api_run = run_task(
                "call_api", api_call.format(*run_paths, **placeholders), directory=scratch_directory / "api"
            )
            api_cells = [*api_run.cells, "yes" if api_run.result else "no"]
        if arguments[0] == "evaluate":
            run_paths.append(f"work/runs/{first_run.result['run']}")
        if name := first_run.result.get("dataset"):
            placeholders["splits"] = f"work/datasets/{name}/splits"
            placeholders["clip"] = min(
                scratch_directory.glob(f"cli/work/datasets/{name}/video/*"), default=""
            )
        name_length = 3 if arguments[0] == "evaluate" else 2 if arguments[0] == "split" else 1
        measurements[name := " ".join(arguments[:name_length])] = first_run
        print_row(f"`{name}`", *first_run.cells, repeated_run.cells[0], *api_cells)
    return measurements
