"""End-to-end tests of `audit-shortcuts`: output, caching, reports and results on real datasets."""

import json
import re
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from benchtool import prepare
from benchtool.alignment import service as alignment_service
from benchtool.audit.service import audit_shortcuts
from benchtool.cleaning.corpus import select_dropped_columns
from benchtool.datasets.readers.bundled import DEMO_DIRECTORY
from benchtool.datasets.tables import read_table, write_table
from benchtool.errors import BenchtoolError
from benchtool.splits.service import find_split

MARKUP_SPEAKER = "<script>document.title='run'</script> 50% & $x_1$"


def write_leaky_table(path, agreement=0.85):
    """Write 300 rows whose speaker and text length each match the label with probability `agreement`."""
    rng = np.random.default_rng(0)
    rows = []
    for row, label in enumerate(rng.permutation(np.arange(300) % 2)):
        speaker_index, is_long = (label if rng.random() < agreement else 1 - label for _ in range(2))
        text = " ".join(f"w{word}" for word in rng.integers(200, size=6 + 3 * is_long))
        rows.append(
            [f"r{row}", text, label, [MARKUP_SPEAKER, "bob"][speaker_index], rng.choice(["red", "blue"])]
        )
    write_table(path, ["id", "text", "label", "Speaker", "colour"], rows)
    return path


@pytest.fixture
def table_path(tmp_path):
    return write_leaky_table(tmp_path / "mine.csv")


@pytest.mark.usefixtures("skip_plot_rendering")
def test_csv_files_hold_unrounded_figures_and_are_restored(table_path, workdir):
    audit = audit_shortcuts(table_path, workdir=workdir)
    row = next(row for row in read_table(audit.reports["cues_csv"], ()).rows if row["cue"] == "speaker")
    assert (row["verdict"], float(row["score"]), float(row["score_low"])) == (
        "shortcut",
        pytest.approx(audit["speaker"].score),
        pytest.approx(audit["speaker"].interval[0]),
    )
    assert read_table(audit.reports["remedies_csv"], ()).rows[0]["with_low"]
    assert "traces_csv" not in audit.reports
    audit.reports["cues_csv"].unlink()
    assert audit_shortcuts(table_path, workdir=workdir).reports["cues_csv"].is_file()


def index_by_name(findings):
    return {finding["name"]: finding for finding in findings}


def test_every_check_has_a_verdict_or_a_skip_reason(run_json, table_path):
    result = run_json("audit-shortcuts", table_path)
    findings = index_by_name(result["findings"])
    assert (result["dataset"], result["n"], result["shortcuts"]) == ("mine", 300, ["speaker", "text_length"])
    assert (findings["colour"]["verdict"], findings["duplicates"]["verdict"]) == ("inconclusive", "clear")
    for name in ("emotion_mismatch", "duration", "media_format", "audio_tail", "split_overlap"):
        assert (findings[name]["verdict"], findings[name]["p"], findings[name]["effect"]) == (
            "skipped",
            None,
            None,
        )
        assert findings[name]["reason"]


def test_fail_on_shortcut_sets_the_exit_status(run, table_path, tmp_path):
    result = run("audit-shortcuts", table_path, "--fail-on-shortcut", "--json", status=3)
    assert json.loads(result.stdout)["shortcuts"] and "speaker" in result.stderr
    assert (
        "is shown to be a shortcut"
        in run(
            "audit-shortcuts", write_leaky_table(tmp_path / "independent.csv", 0.5), "--fail-on-shortcut"
        ).stdout
    )


def test_cached_audit_is_reused_only_for_identical_inputs(run_json, table_path):
    first_result = run_json("audit-shortcuts", table_path)
    page_path = Path(first_result["reports"]["html"])
    initial_mtime = page_path.stat().st_mtime_ns
    assert run_json("audit-shortcuts") == first_result and page_path.stat().st_mtime_ns == initial_mtime
    page_path.unlink()
    assert run_json("audit-shortcuts") == first_result and page_path.is_file()
    assert run_json("audit-shortcuts", "--split", "folds")["shortcuts"][-1] == "split_overlap"
    write_leaky_table(table_path, 0.5)
    assert run_json("audit-shortcuts")["shortcuts"] == []


def test_clean_drops_flagged_columns_and_audit_compares_with_source(run, run_json, table_path, workdir):
    assert select_dropped_columns(prepare(table_path, workdir=workdir), None) == ["speaker"]
    run("clean", "mine")
    result = run_json("audit-shortcuts")
    before, after = index_by_name(result["before"]), index_by_name(result["findings"])
    assert (before["speaker"]["verdict"], after["speaker"]["verdict"]) == ("shortcut", "removed")
    assert (after["colour"]["verdict"], result["shortcuts"]) == ("inconclusive", ["text_length"])
    assert not any("bob" in path.read_text() for path in (workdir / "datasets" / "mine-r").rglob("*.json*"))

    shutil.rmtree(workdir / "datasets" / "mine")
    result_without_source = run_json("audit-shortcuts", "mine-r")
    assert (
        "before" not in result_without_source and "not in the workspace" in result_without_source["notes"][0]
    )


def test_balanced_split_decorrelates_cue_and_label(run, run_json, table_path, workdir):
    result = run_json("audit-shortcuts", table_path, "--balance-on", "text_length")
    remedy = next(remedy for remedy in result["remedies"] if remedy["method"] == "balanced")
    assert remedy["without"]["cue"][0] > 0.8 and remedy["with_remedy"]["cue"][0] == pytest.approx(
        0.5, abs=0.03
    )
    corpus = prepare("mine", workdir=workdir)
    balanced_split, base_split = find_split(corpus, result["balanced_split"]), find_split(corpus)
    assert [fold["train"] for fold in balanced_split.folds] == [fold["train"] for fold in base_split.folds]
    test_items = [corpus.by_id[item_id] for fold in balanced_split.folds for item_id in fold["test"]]
    assert len(test_items) > 60
    labels, lengths = [item.label for item in test_items], [len(item.tokens) for item in test_items]
    assert np.corrcoef(labels, lengths)[0, 1] == pytest.approx(0, abs=0.01)
    assert "text_length" in run("audit-shortcuts", "--balance-on", "nothing", status=1).stderr
    table_path.write_text("".join(table_path.read_text().splitlines(keepends=True)[:-5]))
    stale_result = run("audit-shortcuts", "--split", result["balanced_split"], status=1)
    assert "no longer balanced" in stale_result.stderr


def test_against_option_counts_shared_items(run_json, table_path, tmp_path):
    run_json("prepare", table_path)
    result = run_json("audit-shortcuts", "--against", shutil.copy(table_path, tmp_path / "copy.csv"))
    assert index_by_name(result["findings"])["duplicates"]["details"]["shared_with"]["copy"]["count"] == 300
    assert run_json("audit-shortcuts")["dataset"] == "mine"


def test_table_audit_imports_no_model_library(table_path, workdir):
    code = f"""
import sys, benchtool
benchtool.audit_shortcuts(benchtool.prepare({str(table_path)!r}, workdir={str(workdir)!r}))
assert not {{"torch", "librosa", "transformers"}} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_audit_opens_with_found_removed_and_remaining(run, table_path):
    def parse_lists(output):
        return re.search(r"(?s)\nFound +(.*)\nRemoved +(.*)\nRemaining +(.*)\nA cue is", output).groups()

    detected, removed, remaining = parse_lists(run("audit-shortcuts", table_path).stdout)
    assert re.search(r"(?s)text_length \(word count\) 0\.8\d.*speaker 0\.8", detected)
    assert "not cleaned yet" in removed and "cannot remove: text_length" in remaining
    run("clean", "mine")
    output = run("audit-shortcuts").stdout
    assert "Cleaning removed 1 of the 2 shortcuts found in mine. Remaining: 1 shortcut" in output
    assert parse_lists(output)[:2] == (detected, "dropped: speaker")
    assert parse_lists(output)[2].startswith("shortcuts: text_length (word count)")


def test_clips_are_checked_if_the_aligner_fails_to_load(workdir, monkeypatch):
    def raise_download_error(corpus, device):
        raise BenchtoolError("The model cannot be downloaded.")

    monkeypatch.setattr(alignment_service, "load_word_times", raise_download_error)
    audit = audit_shortcuts(prepare("demo", workdir=workdir))
    assert audit["audio_tail"].verdict == "shortcut"
    assert "audio_head" in [finding.name for finding in audit.overview.untested]
    assert audit["audio_head"].verdict == "skipped" and "cannot be downloaded" in audit["audio_head"].reason


def test_mustardpp_audit_reproduces_published_statistics_and_detects_other_leaks(run, run_json, real_data):
    result = run_json("audit-shortcuts", "mustard++", "--source", real_data / "mustard++", "--no-media")
    findings = index_by_name(result["findings"])
    assert (findings["speaker"]["chi2"], findings["speaker"]["df"]) == (pytest.approx(166.70, abs=0.005), 16)
    assert findings["emotion_mismatch"]["phi"] == pytest.approx(0.938, abs=0.0005)
    assert findings["show"]["chi2"] == pytest.approx(57.97, abs=0.005)
    assert findings["end_time"]["auc"] == findings["duration"]["auc"] == pytest.approx(0.632, abs=0.0005)
    accuracies = [findings[name]["accuracy"] for name in ("implicit_emotion", "valence", "arousal")]
    assert accuracies == pytest.approx([0.87, 0.79, 0.77], abs=0.01)
    assert ["252", "0"] in [row[1:] for row in findings["end_time_spelling"]["table"]["rows"]]
    assert {"speaker", "emotion_mismatch", "sarcasm_type", "end_time_spelling"} <= set(result["shortcuts"])
    duplicates = findings["duplicates"]["details"]
    assert duplicates["exact"]["ids"] == [["2_161", "2_558"]]
    assert (duplicates["in_context"]["count"], duplicates["shared_with"]["mustard"]["count"]) == (18, 688)

    summary_output = run("audit-shortcuts", "--no-media").stdout
    assert len(summary_output.splitlines()) < 25 and "Next: benchtool clean mustard++" in summary_output
    output = run("audit-shortcuts", "--no-media", "--verbose").stdout
    assert "GOLDENGIRLS: 39 of 40" in output and "CHANDLER" in output
    assert (
        max(len(line) for line in output.splitlines() if "benchtool" not in line and "/" not in line) <= 100
    )


def test_every_sims_video_spans_split_parts(run_json, real_data):
    result = run_json("audit-shortcuts", "sims", "--source", real_data / "sims")
    overlap = index_by_name(result["findings"])["split_overlap"]
    assert (overlap["verdict"], overlap["details"]["video_id"]) == ("shortcut", {"spanning": 60, "of": 60})


def test_mosi_leaky_video_features_are_a_fault_and_audio_features_are_not(run, run_json, real_data):
    video_path, audio_path = (
        real_data / "mosi-leaky" / "video_pooled.csv",
        real_data / "mosi" / "audio_pooled.csv",
    )
    assert "video_features" not in index_by_name(run_json("audit-shortcuts", real_data / "mosi")["findings"])
    run("attach", "--video", video_path, "--audio", audio_path)
    findings = index_by_name(run_json("audit-shortcuts")["findings"])
    assert (findings["video_features"]["verdict"], findings["audio_features"]["verdict"]) == (
        "fault",
        "inconclusive",
    )
    assert "benchtool features mosi --remove video_pooled" in run("audit-shortcuts").stdout


def test_shifted_transcripts_are_a_fault(run, run_json, tmp_path):
    rows = read_table(DEMO_DIRECTORY / "demo.csv", ["id"]).rows[:9]
    shifted_rows = [
        (row["id"], next_row["text"], row["label"], DEMO_DIRECTORY / row["media"])
        for row, next_row in pairwise(rows)
    ]
    write_table(tmp_path / "shifted.csv", ["id", "text", "label", "media"], shifted_rows)
    output = run("audit-shortcuts", tmp_path / "shifted.csv", "--fail-on-shortcut", status=3).stdout
    assert "The data have a fault: transcript_mismatch" in output and "evaluate" not in output
    finding = index_by_name(run_json("audit-shortcuts")["findings"])["transcript_mismatch"]
    assert (finding["verdict"], finding["details"]["shifts"][0]["by"]) == ("fault", -1)
