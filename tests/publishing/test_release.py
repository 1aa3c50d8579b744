"""A release, and its rebuilding in another workspace."""

import hashlib
import json
import shutil

import pytest

from benchtool import BenchtoolError, clean, evaluate, export, find_split, prepare, release, split_folds
from benchtool.cleaning.service import open_editor
from benchtool.datasets.split import Split
from benchtool.files import write_text
from benchtool.publishing.service import write_release_data
from benchtool.splits.service import save_external_split
from tests.small_dataset import SmallDataset
from tests.sources import reviews

SPLITS = ["folds", "mine", "official", "speaker"]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A table of 24 clips with a moved boundary, an excluded clip, a failed one and a custom split."""
    small = SmallDataset.create(tmp_path_factory.mktemp("my home"), 24)
    for index, name in enumerate(small.rows):
        small.update_row(name, text="Oh so great" + "!" * index)
    (small.directory / "times" / "r9.json").write_text("{")
    clean(
        small.table,
        alignments=small.directory / "times",
        mute_pauses=True,
        drop=["speaker"],
        workdir=small.workdir,
    )
    for action, *arguments in (("move", ("r0", "utterance"), (0.45, 1.37)), ("exclude", ("r1", "utterance"))):
        with open_editor("mine-r", small.workdir) as editor:
            getattr(editor, action)(*arguments)
    split_folds("mine-r", folds=2, seed=7, name="mine", workdir=small.workdir)
    evaluate("mine-r", "majority", workdir=small.workdir)
    return small, release("mine", small.directory / "out", workdir=small.workdir).path


@pytest.fixture
def source_copy(released, tmp_path):
    """Another person's copy of the source."""
    ignored = shutil.ignore_patterns("work", "times", "out")
    return shutil.copytree(released[0].directory, tmp_path / "copy", ignore=ignored) / "mine.csv"


def read_audio_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("audio/*")}


def test_release_has_valid_checksums_and_no_media_or_local_path(released):
    small, directory = released
    checksums = dict(line.split("  ")[::-1] for line in (directory / "SHA256SUMS").read_text().splitlines())
    paths = [path for path in directory.rglob("*") if path.is_file() and path.name != "SHA256SUMS"]
    checked_paths = [path for path in paths if path.name != "README.md"]
    assert checksums == {
        path.relative_to(directory).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in checked_paths
    }
    assert [
        path.name for path in paths if small.directory.name in path.read_text() or path.suffix == ".wav"
    ] == []
    distribution = json.loads((directory / "croissant.json").read_text())["distribution"]
    assert {file["contentUrl"]: file["sha256"] for file in distribution} | {
        "croissant.json": checksums["croissant.json"]
    } == checksums
    card = (directory / "README.md").read_text()
    for expected_text in (
        "Items: 22 of 24",
        "1 moved, 1 excluded",
        "with no video",
        "| speaker |",
        "| majority |",
        "@misc{benchtool",
    ):
        assert expected_text in card
    assert "author = {Wang, Y. and Jia, Q." in card and "arXiv:2508.10644" in card


def test_croissant_is_valid_and_survives_an_edited_card(released, tmp_path, caplog):
    import mlcroissant

    authors, url = ["Zoë O'Neil", "R&D Group"], "https://example.org/mine"
    directory = release(
        "mine", tmp_path / "out", workdir=released[0].workdir, authors=authors, license="CC-BY-4.0", url=url
    ).path
    assert "Croissant requires" not in caplog.text
    card = (directory / "README.md").read_text()
    assert all(text in card for text in ("Zoë O'Neil", "`CC-BY-4.0`", f"<{url}>", r"O'Neil and R\&D Group"))
    (directory / "README.md").write_text(card + "Edited.")
    for line in (directory / "SHA256SUMS").read_text().splitlines():
        assert hashlib.sha256((directory / line[66:]).read_bytes()).hexdigest() == line[:64]
    dataset = mlcroissant.Dataset(directory / "croissant.json")
    metadata = dataset.metadata
    assert not metadata.issues.errors and not metadata.issues.warnings
    assert ([person.name for person in metadata.creators], metadata.url) == (authors, url)
    assert metadata.license == ["CC-BY-4.0"]
    assert len(list(dataset.records("cuts"))) == 24


def test_release_names_omitted_options_and_refuses_an_invalid_url(table_workspace, run, caplog):
    run("release", "t-r", "--licence", "MIT")
    assert "release again with --author, --url" in caplog.text
    assert "url must be" in run("release", "t-r", "--url", "example.org", status=1).stderr


def test_rebuild_reproduces_audio_and_splits(released, source_copy, run_json, workdir):
    small, directory = released
    result = run_json("clean", source_copy, "--cuts", directory)
    assert result["release"]["same"] and result["release"]["splits"] == dict.fromkeys(SPLITS, "same")
    assert (result["dropped"], result["edited"]) == (["speaker"], {"r0": "moved", "r1": "excluded"})
    assert run_json("clean", source_copy)["n"] == len(read_audio_files(small.cleaned_directory)) == 22
    assert read_audio_files(workdir / "datasets" / "mine-r") == read_audio_files(small.cleaned_directory)
    for name in SPLITS:
        assert find_split("mine-r", name, workdir).folds == find_split("mine-r", name, small.workdir).folds
    assert run_json("clean", source_copy, "--cuts", directory)["release"]["same"]


def test_rebuild_reports_each_difference(released, source_copy, run, run_json):
    shutil.copy(source_copy.with_name("r5.wav"), source_copy.with_name("r4.wav"))
    source_copy.with_name("r6.wav").unlink()
    source_copy.write_text(source_copy.read_text().replace(",0,r2.wav", ",1,r2.wav"))
    comparison = run_json("clean", source_copy, "--cuts", released[1])["release"]
    assert comparison["differs"] == {"r4": "your source file differs", "r6": "no clip"}
    assert (comparison["same_rows"], comparison["splits"]["mine"]) == (False, "lacks the items that you lack")
    assert "your source file differs: r4" in run("clean", source_copy, "--cuts", released[1]).stdout


def test_rebuild_keeps_user_split(released, source_copy, workdir):
    rebuilt = clean(source_copy, cuts=released[1], workdir=workdir).corpus
    user_split = split_folds(rebuilt, folds=3, name="mine").split
    assert clean(rebuilt, cuts=released[1]).rebuilt.splits["mine"] == "your own is kept"
    assert find_split(rebuilt, "mine").folds == user_split.folds


@pytest.mark.parametrize("name", ["release.json", "checksums.csv", "splits/mine.json"])
def test_damaged_release_changes_nothing(released, source_copy, tmp_path, workdir, name):
    directory = shutil.copytree(released[1], tmp_path / "release")
    (directory / name).write_text('{"format": 2}')
    with pytest.raises(BenchtoolError, match=name):
        clean(source_copy, cuts=directory, workdir=workdir)
    assert not (workdir / "datasets" / "mine-r").exists()


@pytest.fixture
def table_workspace(tmp_path, workdir):
    """A cleaned table with no clips, and the path of its source."""
    table = reviews(tmp_path / "t.csv", 60)
    return clean(table, drop=["video_id"], workdir=workdir).corpus, table


def test_second_release_and_export_keep_user_files(table_workspace):
    corpus, _ = table_workspace
    for write_output in (release, export):
        directory = write_output(corpus).path
        user_files = {directory / name: f"my {name}" for name in ("README.md", "LICENSE", ".git/HEAD")}
        for path, text in user_files.items():
            write_text(path, text)
        assert ".git/HEAD" not in write_output(corpus).to_json().get("files", [])
        assert {path: path.read_text() for path in user_files} == user_files


def test_scratch_runs_are_released_only_by_name(table_workspace, run, run_json):
    def get_released_overrides(*options):
        return [row["overrides"] for row in run_json("release", *options)["scores"]]

    corpus, table = table_workspace
    evaluate(corpus, "majority")
    scratch_name = evaluate(corpus, "majority", settings={"epochs": 3}).run.name
    assert get_released_overrides() == [{}]
    assert get_released_overrides("--run", scratch_name) == [{"epochs": 3}]
    assert get_released_overrides("--no-runs") == []
    table.write_text("\n".join(table.read_text().splitlines()[:-1]))
    run("clean", table)
    assert "cannot be released: its list of items" in run("release", "--run", scratch_name, status=1).stderr


def test_split_that_lost_its_balance_is_not_released(tmp_path):
    small = SmallDataset.create(tmp_path, 16)
    raw = prepare(small.table, workdir=small.workdir)
    folds = find_split(raw).folds
    save_external_split(
        raw, Split("balanced-speaker", folds, {"method": "balanced", "balanced_on": "speaker"})
    )
    corpus = clean(raw, alignments=tmp_path / "times", drop=[]).corpus
    assert "balanced-speaker" in write_release_data(tmp_path / "before", corpus)[0].splits
    with open_editor("mine-r", small.workdir) as editor:
        editor.exclude((folds[0]["test"][0], "utterance"))
    assert "balanced-speaker" not in write_release_data(tmp_path / "after", editor.corpus)[0].splits
    assert not (tmp_path / "after" / "splits" / "balanced-speaker.json").exists()


def test_table_without_clips_is_released_with_columns_and_splits(tmp_path, workdir, run):
    table = reviews(tmp_path / "t.csv", 60)
    assert "First run: benchtool clean t" in run("release", table, status=1).stderr
    clean(table, drop=["video_id"], workdir=workdir)
    assert "replaces nothing" in run("release", "--to", tmp_path, status=1).stderr
    run("release", "--to", tmp_path / "out")
    rebuilt = clean(prepare(table, workdir=tmp_path / "other"), cuts=tmp_path / "out")
    assert rebuilt.rebuilt.is_same and rebuilt.dropped == ["video_id"]
