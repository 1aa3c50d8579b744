import gc
import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from benchtool.cli import main
from tests import output_cache, presets

os.environ["OMP_NUM_THREADS"] = "1"  # Test files run in parallel, one on each core.
# As in benchtool's own process: a full collection scans the million objects of torch and transformers.
gc.set_threshold(20_000, 10, 100)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

SLOWEST_FILES = [
    Path(__file__).parent / name
    for name in (
        "test_demo.py",
        "test_docs.py",
        "test_random_edits.py",
        "evaluation/test_evaluate.py",
        "experiments/test_recipes.py",
        "test_faults.py",
        "test_executor.py",
        "alignment/test_service.py",
        "counterfactuals/test_predictors.py",
        "cleaning/test_service.py",
        "diagnostics/test_device_checks.py",
        "report/test_review_page.py",
        "training/test_objectives.py",
        "audit/test_command.py",
        "cleaning/test_freshness.py",
        "test_components.py",
        "counterfactuals/test_trained_runs.py",
        "released/test_workspaces.py",
    )
]
"""By descending duration."""
PLOT_RENDERING_PATHS = {
    Path(__file__).parent / name
    for name in (
        "audit",
        "counterfactuals/test_predictors.py",
        "experiments",
        "golden",
        "leaderboard/test_leaderboard.py",
        "report",
        "test_demo.py",
        "test_docs.py",
        "test_executor.py",
        "test_faults.py",
        "training/test_objectives.py",
    )
}
"""The test files and directories that read plots, or compare files with those of another process."""


def pytest_collection_modifyitems(items):
    """Schedule the slowest files first, which balances the workers' finishing times."""
    ranks = {path: rank for rank, path in enumerate(SLOWEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.path, len(ranks)))


@pytest.fixture(scope="session")
def output_cache_directory(tmp_path_factory, worker_id):
    """A directory that the xdist workers of this session share."""
    base_directory = tmp_path_factory.getbasetemp()
    return base_directory if worker_id == "master" else base_directory.parent


@pytest.fixture(scope="session", autouse=True)
def cache_acoustic_model_outputs(output_cache_directory):
    """Many tests cut the same clips."""
    with pytest.MonkeyPatch.context() as patch:
        output_cache.cache_acoustic_network(patch, output_cache_directory)
        yield


@pytest.fixture(scope="session", autouse=True)
def disable_preset_speech_encoder():
    """It would load Whisper for every test that extracts audio features. Subprocesses still have it."""
    with pytest.MonkeyPatch.context() as patch:
        presets.disable_preset_speech_encoder(patch)
        yield


@pytest.fixture(scope="module")
def use_preset_speech_encoder():
    """For test files that need the `laptop` preset as it is shipped."""
    with pytest.MonkeyPatch.context() as patch:
        presets.restore_preset_speech_encoder(patch)
        yield


@pytest.fixture(scope="module")
def cache_opensmile_outputs(output_cache_directory):
    """For test files that extract the demo clips' audio features, and do not test openSMILE."""
    with pytest.MonkeyPatch.context() as patch:
        output_cache.cache_opensmile(patch, output_cache_directory)
        yield


def disable_plot_rendering(monkeypatch):
    """Figures are built, but saved as empty files, which saves 0.6 s each."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


@pytest.fixture(scope="module", autouse=True)
def render_plots_only_where_tested(request):
    with pytest.MonkeyPatch.context() as patch:
        if PLOT_RENDERING_PATHS.isdisjoint([request.path, *request.path.parents]):
            disable_plot_rendering(patch)
        yield


@pytest.fixture
def skip_plot_rendering(monkeypatch):
    """For a test in `PLOT_RENDERING_PATHS` that reads no plot."""
    disable_plot_rendering(monkeypatch)


@pytest.fixture(scope="session")
def real_data():
    """The directory of real datasets beside the checkout. It is optional: they may not be redistributed."""
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("no real data beside the checkout")
    return directory


@pytest.fixture
def workdir(tmp_path):
    return tmp_path / "work"


@pytest.fixture
def run(workdir):
    """Run a command in `workdir`, check its exit status, and return click's result."""

    def run_command(*arguments, status=0):
        result = CliRunner().invoke(
            main, [*map(str, arguments), "--workdir", str(workdir)], catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        return result

    return run_command


@pytest.fixture
def run_json(run):
    return lambda *arguments, **options: json.loads(run(*arguments, "--json", **options).stdout)


@pytest.fixture(scope="session")
def tiny_encoders(tmp_path_factory):
    """Settings that name small, randomly initialised networks of the paper preset's architectures."""
    from benchtool.diagnostics.synthetic import save_random_encoder

    directory = tmp_path_factory.mktemp("encoders")
    text, video = (
        save_random_encoder(directory, "text", "DebertaV2"),
        save_random_encoder(directory, "video", "ResNet"),
    )
    return {"text_encoder": text, "video_encoder": video, "frame_side": 32}
