"""Commands in processes of their own, forked from a server that has already imported the libraries.

A new interpreter takes about 10 s to import them. The commands inherit the server's modules and environment
variables, so a test of either needs `subprocess`.
"""

import multiprocessing
import os
import resource
import sys
import tempfile
from pathlib import Path

import pytest

from benchtool import __main__ as program
from tests.output_cache import cache_acoustic_network
from tests.presets import disable_preset_speech_encoder

PRELOADED_MODULES = [
    "tests.fork_server",
    "benchtool.alignment.int8",
    "benchtool.cleaning.service",
    "benchtool.evaluation.service",
    "benchtool.training.fit",
    "distributed",
    "librosa.filters",
    "opensmile",
    "scipy.stats",
    "spacy",
    "torch._dynamo",
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
    "transformers.models.deberta_v2.modeling_deberta_v2",
    "transformers.models.resnet.modeling_resnet",
]


def start_fork_server():
    """Start multiprocessing's fork server, unless it is running, and return its context."""
    from multiprocessing import forkserver

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED_MODULES)
    forkserver.ensure_running()
    return context


class ForkedCommand:
    """The counterpart of `faults.start_command`, with the same part of `subprocess.Popen`'s interface.

    `max_file_size` is its RLIMIT_FSIZE in bytes. `cache_directory` holds the acoustic network's outputs.
    """

    def __init__(self, arguments, workdir, max_file_size=None, cache_directory=None):
        self._output_directory = tempfile.TemporaryDirectory()
        self._output_paths = [Path(self._output_directory.name, name) for name in ("stdout", "stderr")]
        for path in self._output_paths:
            path.touch()
        arguments = [*map(str, arguments), "--workdir", str(workdir), "--json"]
        self._process = start_fork_server().Process(
            target=_run_program, args=(arguments, self._output_paths, max_file_size, cache_directory)
        )
        self._process.start()

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def kill(self):
        self._process.kill()

    def communicate(self):
        self._process.join()
        with self._output_directory:
            return [path.read_text() for path in self._output_paths]


def _run_program(arguments, output_paths, max_file_size, cache_directory):
    # A command is a top-level process: its temporary files are named by its own pid, and not its parent's.
    multiprocessing.process._parent_process = None
    for descriptor, path in enumerate(output_paths, 1):
        os.dup2(os.open(path, os.O_WRONLY), descriptor)
    if max_file_size:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, max_file_size))
    if cache_directory:
        cache_acoustic_network(pytest.MonkeyPatch(), cache_directory)
    disable_preset_speech_encoder(pytest.MonkeyPatch())
    sys.argv[1:] = arguments
    sys.dont_write_bytecode = True  # RLIMIT_FSIZE would truncate a .pyc file.
    program.run()
