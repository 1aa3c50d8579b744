"""Time `clean`, `audit-shortcuts` and `evaluate` from an empty workspace, against an older checkout."""

import sys

from measure import SPEED_DIRECTORY, measure_process, print_header, print_row

CURRENT_TREE = SPEED_DIRECTORY.resolve().parents[1]


def benchmark_pipeline(options, scratch_directory):
    """Each row's ratio is the first row's total time over its own."""
    variants = {
        "This checkout": (CURRENT_TREE, [], options.set),
        "This checkout, `--cuts reference`": (CURRENT_TREE, ["--cuts", "reference"], options.set),
    }
    if options.baseline:
        variants = {f"`{options.baseline.name}`": (options.baseline, [], []), **variants}
    command_names = ("`clean`", "`audit-shortcuts`", "`evaluate`")
    print_header(
        "From an empty workspace",
        "Code",
        *command_names,
        "Total",
        "CPU time",
        "Ratio",
        "Items",
        "Weighted F1",
    )
    totals = []
    for index, (name, (tree, clean_arguments, assignments)) in enumerate(variants.items()):
        (workdir := scratch_directory / str(index)).mkdir()  # It fails if an earlier run left results.
        commands = [
            ["clean", "mustard++", "--source", options.data / "mustard++-raw", *clean_arguments],
            ["audit-shortcuts"],
            ["evaluate", "--model", "mmci", *(f"--set={assignment}" for assignment in assignments)],
        ]
        program = ["env", f"PYTHONPATH={tree}", sys.executable, "-P", "-m", "benchtool"]
        runs = [measure_process(*program, *command, "--workdir", workdir, "--json") for command in commands]
        totals.append(sum(run.seconds for run in runs))
        print_row(
            name,
            *(run.cells[0] for run in runs),
            f"{totals[-1]:.1f} s",
            f"{sum(run.cpu_seconds for run in runs):.1f} s",
            f"{totals[0] / totals[-1]:.2f}",
            runs[1].result["n"],
            f"{100 * runs[2].result['metrics']['f1']:.1f}",
        )
