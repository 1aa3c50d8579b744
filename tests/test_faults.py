"""After a kill, a full disk or a second command, the workspace equals that of an uninterrupted run."""

import http.server
import json
import os
import random
import shutil
import threading
from functools import partial

import pytest
from click.testing import CliRunner

from benchtool.cli import main
from tests import faults
from tests.fork_server import ForkedCommand
from tests.sources import demo_table

STAGES = ("clean", "extract", "evaluate")


@pytest.fixture(scope="module")
def reset_to_stage(tmp_path_factory, tiny_encoders):
    """A function that restores the workspace from before a stage, and returns its command and outcome."""
    directory = tmp_path_factory.mktemp("faults")
    workdir, settings = directory / "work", [f"--set={key}={value}" for key, value in tiny_encoders.items()]
    commands = {
        "clean": ["clean", demo_table(directory / "clips.csv", 16), "--drop", "speaker"],
        "extract": ["extract", *settings],
        "evaluate": ["evaluate", "--model", "mmci", "--set", "epochs=2", *settings],
    }
    workdir.mkdir()
    outcomes = {}
    for stage, command in commands.items():
        shutil.copytree(workdir, directory / stage)
        # The reference runs in this process, whose hash seed differs from the fork server's.
        arguments = [*map(str, command), "--workdir", str(workdir), "--json"]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        outcomes[stage] = (
            json.loads(result.stdout),
            faults.digest_workspace(workdir),
            faults.count_files(workdir),
        )

    def reset(stage):
        shutil.rmtree(workdir)
        return commands[stage], shutil.copytree(directory / stage, workdir), *outcomes[stage]

    return reset


@pytest.fixture
def fork_command(output_cache_directory):
    return partial(ForkedCommand, cache_directory=output_cache_directory)


@pytest.mark.parametrize("stage", STAGES)
def test_command_killed_twice_resumes(reset_to_stage, fork_command, stage):
    command, workdir, expected_result, expected_digests, final_file_count = reset_to_stage(stage)
    file_counts = range(faults.count_files(workdir) + 1, final_file_count - 1)
    for file_count in sorted(random.Random(stage).sample(file_counts, 2)):
        assert faults.kill_when(
            fork_command(command, workdir), lambda n=file_count: faults.count_files(workdir) >= n
        )
    assert faults.wait_for_result(fork_command(command, workdir)) == expected_result
    assert faults.digest_workspace(workdir) == expected_digests


@pytest.mark.parametrize("stage", STAGES)
def test_failed_write_is_reported_and_concurrent_commands_finish(reset_to_stage, fork_command, stage):
    command, workdir, expected_result, expected_digests, _ = reset_to_stage(stage)
    limited_process = fork_command(command, workdir, max_file_size=20_000)
    _, errors = limited_process.communicate()
    assert (limited_process.returncode, "Traceback" in errors) == (1, False), errors
    assert errors.splitlines()[-1].startswith("Error: ")
    processes = [fork_command(command, workdir) for _ in range(2)]
    assert [faults.wait_for_result(process) for process in processes] == [expected_result, expected_result]
    assert faults.digest_workspace(workdir) == expected_digests


@pytest.fixture
def refusing_hub():
    """The environment of a machine whose model hub refuses everything, and the paths that were requested."""
    requested_paths = []

    class RefusingHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            self.send_error(403)

        do_HEAD = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), RefusingHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}, requested_paths
        server.shutdown()


def test_cached_models_need_no_hub_and_missing_model_is_named(refusing_hub, tmp_path, workdir):
    """Each command starts a new interpreter, since huggingface_hub reads HF_ENDPOINT on import."""
    environment, requested_paths = refusing_hub
    for arguments in (["clean", demo_table(tmp_path / "clips.csv", 2), "--drop", "speaker"], ["extract"]):
        faults.wait_for_result(faults.start_command(arguments, workdir, environment=environment))
    assert requested_paths == []
    failing = faults.start_command(
        ["extract", "--set", "text_encoder=lab/absent"], workdir, environment=environment
    )
    assert "Cannot load the model lab/absent" in failing.communicate()[1]
    assert requested_paths
