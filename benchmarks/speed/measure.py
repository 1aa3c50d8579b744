"""Measure the time and peak memory of a subprocess, and print Markdown tables.

A child's peak memory starts from its parent's, so neither this module nor its callers import a large library.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

SPEED_DIRECTORY = Path(__file__).parent
use_cpu_time = False
"""Whether `Measurement.seconds` is CPU time, which depends less on the machine's other load."""


class Measurement(NamedTuple):
    seconds: float
    gigabytes: float
    output: str
    cpu_seconds: float

    @property
    def result(self):
        """The JSON value on the last line of `output`."""
        return json.loads(self.output.splitlines()[-1])

    @property
    def cells(self):
        return f"{self.seconds:.1f} s", f"{self.gigabytes:.2f} GB"


def measure_process(*command, directory=None):
    """Run `command` in `directory`. Exits if it fails."""
    command = [str(argument) for argument in command]
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start_time = time.perf_counter()
        process = subprocess.Popen(command, cwd=directory, stdout=stdout, stderr=stderr)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        stdout.seek(0)
        stderr.seek(0)
        if status:
            sys.exit(f"Failed: {' '.join(command)}\n{stderr.read()[-3000:]}")
        cpu_seconds = usage.ru_utime + usage.ru_stime
        return Measurement(
            cpu_seconds if use_cpu_time else seconds, usage.ru_maxrss * 1024 / 1e9, stdout.read(), cpu_seconds
        )


def run_benchtool(*arguments, directory):
    """Measure a benchtool command whose workspace is `directory`/work."""
    directory.mkdir(exist_ok=True)
    command = [sys.executable, "-m", "benchtool", *arguments, "--workdir", "work", "--json"]
    return measure_process(*command, directory=directory)


def run_task(function_name, *arguments, directory=None):
    """Measure a function of tasks.py in a subprocess."""
    command = [sys.executable, SPEED_DIRECTORY / "tasks.py", function_name]
    return measure_process(*command, json.dumps(arguments, default=str), directory=directory)


def print_header(title, *column_names):
    print(f"\n## {title}\n")
    print_row(*column_names)
    print_row(*["---"] * len(column_names))


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
