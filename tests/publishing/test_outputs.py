"""A second export or release replaces only files that benchtool wrote and that are unmodified."""

import hashlib
import json
from pathlib import Path

import pytest

from benchtool.files import write_text
from benchtool.storage.outputs import list_files, stage_output
from benchtool.storage.staging import ModifiedFilesError

INITIAL_FILES = {
    "README.md": "card",
    "cuts.csv": "old",
    "splits/balanced.json": "ids",
    "fold2/test.csv": "rows",
}
USER_FILES = {"LICENSE": "mine", ".git/HEAD": "main", "splits/notes.txt": "notes"}


def write_files(directory, contents):
    for name, text in contents.items():
        write_text(directory / name, text)


def read_files(directory):
    return {
        path.as_posix(): (directory / path).read_text()
        for path in list_files(directory)
        if path.name != "SHA256SUMS"
    }


def write_checksums(directory):
    """As `sha256sum` and earlier versions write them, with a line for the card."""
    paths = [path for path in list_files(directory) if path.name != "SHA256SUMS"]
    lines = (f"{hashlib.sha256((directory / path).read_bytes()).hexdigest()}  {path}\n" for path in paths)
    write_text(directory / "SHA256SUMS", "".join(lines))


def write_output(directory, contents):
    with stage_output(directory, is_in_workspace=True) as staged_path:
        write_files(staged_path, contents)
        write_checksums(staged_path)


def delete_manifest(directory):
    """Earlier versions wrote only the checksums."""
    directory.with_name(f".{directory.name}.manifest.json").unlink()


@pytest.fixture(params=["manifest", "legacy"])
def directory(tmp_path, request):
    write_output(tmp_path / "out", INITIAL_FILES)
    if request.param == "legacy":
        delete_manifest(tmp_path / "out")
    return tmp_path / "out"


def test_user_files_and_edits_survive_and_obsolete_files_are_deleted(directory):
    write_files(directory, USER_FILES | {"README.md": "my card"})
    for cuts in ("new", "newer"):
        write_output(directory, {"README.md": "card", "cuts.csv": cuts})
        assert read_files(directory) == USER_FILES | {"README.md": "my card", "cuts.csv": cuts}
    assert not (directory / "fold2").exists()


@pytest.mark.parametrize("name", ["README.md", "words.csv"])
def test_conflict_changes_nothing_and_renaming_resolves_it(directory, name):
    write_files(directory, {name: "mine"})
    contents = {"README.md": "new card", "cuts.csv": "new", "words.csv": "words"}
    with pytest.raises(ModifiedFilesError, match=name):
        write_output(directory, contents)
    assert read_files(directory) == INITIAL_FILES | {name: "mine"}
    (directory / name).rename(directory / "mine.txt")
    write_output(directory, contents)
    assert read_files(directory) == contents | {"mine.txt": "mine"}


def test_regenerated_checksums_do_not_make_user_files_replaceable(directory):
    write_files(directory, USER_FILES | {"README.md": "my card"})
    write_checksums(directory)
    with pytest.raises(ModifiedFilesError, match="README"):
        write_output(directory, {"README.md": "new card"})
    assert read_files(directory) == INITIAL_FILES | USER_FILES | {"README.md": "my card"}


def test_croissant_reveals_a_legacy_card_whose_checksum_was_regenerated(tmp_path):
    entry = {"contentUrl": "README.md", "sha256": hashlib.sha256(b"card").hexdigest()}
    write_files(
        tmp_path / "out", {"README.md": "mine", "croissant.json": json.dumps({"distribution": [entry]})}
    )
    write_checksums(tmp_path / "out")
    with pytest.raises(ModifiedFilesError, match="README"):
        write_output(tmp_path / "out", {"README.md": "new card"})


def test_modified_single_file_is_not_replaced(tmp_path):
    def write_pickle(text):
        with stage_output(tmp_path / "out.pkl", is_in_workspace=True) as staged_path:
            write_text(staged_path, text)

    write_pickle("first")
    write_pickle("second")
    assert (tmp_path / "out.pkl").read_text() == "second"
    write_text(tmp_path / "out.pkl", "mine")
    with pytest.raises(ModifiedFilesError):
        write_pickle("third")


def test_interrupted_commit_is_completed_without_overwriting_a_later_edit(directory, monkeypatch):
    replace_path = Path.replace

    def fail_on_cuts(source, target):
        if target == directory / "cuts.csv":
            raise KeyboardInterrupt
        return replace_path(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", fail_on_cuts)
        write_output(directory, {"README.md": "second", "cuts.csv": "second"})
    write_text(directory / "cuts.csv", "mine")
    contents = {"README.md": "third", "cuts.csv": "third"}
    with pytest.raises(ModifiedFilesError, match="cuts"):
        write_output(directory, contents)
    (directory / "cuts.csv").unlink()
    write_output(directory, contents)
    assert read_files(directory) == contents
