"""Run commands as subprocesses, kill them, and digest the workspace."""

import json
import os
import subprocess
import sys
import time

from safetensors.numpy import load_file

from benchtool.digests import compute_digest, compute_file_digest


def start_command(arguments, workdir, environment=None):
    return subprocess.Popen(
        [sys.executable, "-m", "benchtool", *map(str, arguments), "--workdir", workdir, "--json"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=environment,
    )


def wait_for_result(process):
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    return json.loads(output)


def count_files(workdir):
    """Temporary files count, so that a kill can interrupt a write."""
    return sum(len({*names} - {".digests"}) for _, _, names in os.walk(workdir))


def kill_when(process, condition):
    """kill -9 once `condition()` holds. False if the command ended first."""
    while process.poll() is None and not condition():
        time.sleep(0.005)
    process.kill()
    process.communicate()
    return process.returncode == -9


def digest_workspace(workdir):
    """A digest of each file. Shards have random names, so they are opened; a fit's seconds are left out."""
    digests = {}
    for path in sorted(workdir.rglob("*")):
        name = str(path.relative_to(workdir))
        if name.startswith((".digests", ".cache")):  # They only save time, and depend on it.
            continue
        if path.suffix == ".safetensors" and "features" in path.parts and not path.name.startswith("."):
            for key, array in load_file(path).items():
                assert key not in digests.setdefault(str(path.parent.relative_to(workdir)), {}), (
                    "duplicate feature key"
                )
                digests[str(path.parent.relative_to(workdir))][key] = compute_digest(
                    array.shape, array.tobytes().hex()
                )
        elif path.name == "metrics.json":
            digests[name] = compute_digest(json.loads(path.read_text()) | {"seconds": None})
        elif path.is_file() and path.suffix != ".lock":
            digests[name] = compute_file_digest(path)
    return digests
