"""The manual's commands, links and lists."""

import dataclasses
import inspect
import json
import pkgutil
import re
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import benchtool
from benchtool import settings
from benchtool.cli import main
from benchtool.counterfactuals.variants import create_variants
from benchtool.datasets.tables import read_table
from benchtool.leaderboard.plots import plot_board
from benchtool.models import MODELS
from benchtool.settings import Settings
from tests.clips import write_gentle
from tests.sources import demo_table, label_csv, reviews, write_csv

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MAX_EDITED_ITEMS = 6


def extract_examples(page):
    """Each benchtool command as a list, and each Python example that needs nothing from outside as text.

    A block that opens with a file's name is written to that file.
    """
    examples = []
    for kind, block in re.findall(r"```(sh|python|toml)\n(.*?)```", page.read_text(), re.DOTALL):
        if named := re.match(r"# (\w+\.(py|toml))\n", block):
            examples.append(f"import pathlib; pathlib.Path({named[1]!r}).write_text({block!r})")
        elif kind == "sh":
            lines = [line for line in block.splitlines() if line.startswith("benchtool ")]
            examples += [shlex.split(line, comments=True)[1:] for line in lines]
        elif kind == "python" and "benchtool." in block and "SLURM" not in block:
            examples.append(block)
    return examples


@pytest.fixture
def downloads(tmp_path, monkeypatch, tiny_encoders):
    """A directory with small substitutes for the files that the manual names. Models are tiny."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BENCHTOOL_WORKDIR", raising=False)
    quick, build = (
        tiny_encoders | {"epochs": 1, "retries": 0, "frozen_layers": 0, "text_layers": 1, "opensmile": False},
        settings.build_dataclass,
    )

    def build_quick(kind, values, *rest):
        return build(kind, {**values, **quick} if kind is Settings else values, *rest)

    monkeypatch.setattr(settings, "build_dataclass", build_quick)
    monkeypatch.setattr("benchtool.leaderboard.plots.plot_board", lambda entries: [])
    monkeypatch.setattr(
        "benchtool.counterfactuals.service.create_variants",
        lambda *arguments: create_variants(*arguments[:4], MAX_EDITED_ITEMS, *arguments[5:]),
    )

    demo_table(tmp_path / "small-demo" / "demo.csv", 40)
    monkeypatch.setattr("benchtool.datasets.readers.bundled.DEMO_DIRECTORY", tmp_path / "small-demo")
    rows = read_table(demo_table(Path("mine.csv"), 30), ["id"]).rows
    header = "SCENE,SENTENCE,Sarcasm,SPEAKER"
    lines = [(row["id"], row["text"], row["label"], f"s{k % 3}") for k, row in enumerate(rows)]
    write_csv(Path("data/mustard++/mustard++_text.csv"), header, lines)
    for row in rows:
        Path(f"data/mustard++/{row['id']}_u.mp4").symlink_to(row["media"])
        words = [(word, 0.1 * k, 0.1 * k + 0.1) for k, word in enumerate(row["text"].split())]
        write_gentle(Path(f"gentle/{row['id']}.json"), words)
    write_csv(Path("theirs/cuts.csv"), "id,start,end", [(row["id"], 0.1, 1) for row in rows])
    shutil.copytree("data/mustard++", "path/to/download", symlinks=True)

    rows = read_table(reviews(Path("reviews.csv"), 80), ["id"]).rows
    write_csv(Path("reviews.csv"), "id,text,stars", [(row["id"], row["text"], row["label"]) for row in rows])
    segments = [
        (r["video_id"], k, r["text"], 4 * int(r["label"]) - 2.2, r["split"]) for k, r in enumerate(rows)
    ]
    label_csv(Path("data/mosi"), segments)
    ids = [f"{video}$_${clip}" for video, clip, *_ in segments]
    for name in ("my_features.csv", "data/mosi/audio_pooled.csv"):
        write_csv(Path(name), "id,a,b", [(name, k % 3, k % 7) for k, name in enumerate(ids)])
    write_csv(Path("predictions.csv"), "id,prediction", [(name, k % 3 - 1) for k, name in enumerate(ids)])
    for part, part_ids in {"train": ids[:40], "dev": ids[40:50], "test": ids[50:]}.items():
        write_csv(Path(f"clue/{part}.csv"), "id", zip(part_ids))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_examples(page)], ids=lambda page: page.name
)
def test_page_examples_run_in_order(page, downloads, skip_plot_rendering):
    names = {"benchtool": benchtool}
    for example in extract_examples(page):
        if isinstance(example, str):
            exec(example, names)
        else:
            result = CliRunner().invoke(main, example, catch_exceptions=False)
            assert result.exit_code == 0, (example, result.output)
            assert result.stdout


def test_notebook_runs_and_each_cell_renders(downloads, monkeypatch):
    monkeypatch.setattr("benchtool.leaderboard.plots.plot_board", plot_board)
    names = {"__name__": "__main__"}
    for cell in json.loads((ROOT / "docs" / "example.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            *statements, last = cell["source"]
            exec("".join(statements), names)
            shown = eval(last, names)
            assert re.search("<table|<img", shown._repr_html_())
            assert len(repr(shown)) < 1500
    assert list(names["report"].to_frame().title) == ["ridge", "mmci", "Mine"]


def test_every_public_function_has_arguments_and_an_example():
    functions = [
        member for name in benchtool.__all__ if inspect.isfunction(member := getattr(benchtool, name))
    ]
    assert [f.__name__ for f in functions if "Args:" not in f.__doc__ or "Example:" not in f.__doc__] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]


def test_every_setting_model_and_command_is_documented():
    pages = ("models.md", "baselines.md", "reference.md")
    *models, reference = ((ROOT / "docs" / name).read_text() for name in pages)
    names = [*(field.name for field in dataclasses.fields(Settings)), *(MODELS.keys() - {"mmci", "mcib"})]
    assert [name for name in names if f"`{name}`" not in "".join(models)] == []
    assert [name for name in main.commands if f"`{name}" not in reference] == []


def test_every_api_name_is_callable():
    for module in pkgutil.iter_modules(
        benchtool.__path__
    ):  # A submodule would shadow a function of its name.
        assert module.name not in benchtool.__all__
    assert all(callable(getattr(benchtool, name)) for name in benchtool.__all__)
