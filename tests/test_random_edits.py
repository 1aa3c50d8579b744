"""Random edits between random commands. Each result equals a fresh workspace's, or is refused."""

import random
import shutil

import pytest

import benchtool
from benchtool import BenchtoolError
from benchtool.evaluation.figures import compute_run_figures
from benchtool.runs.service import find_run
from tests.small_dataset import SmallDataset, edit_cuts

STEP_COUNT = 30


class Session:
    """A simulated user. `source_copy` is the same source in which no clip is ever deleted."""

    def __init__(self, directory, seed):
        self.directory, self.random, self.count = directory, random.Random(seed), 0
        self.small, self.options, self.edits, self.deleted = (
            SmallDataset.create(directory / "home", 16),
            {"drop": ["speaker"]},
            {},
            set(),
        )
        self.source_copy = shutil.copytree(self.small.directory, directory / "source_copy")
        self.cut = set()
        """The items whose clip, as it is now, has been cut."""
        self.removed = {}
        self.clean(alignments=self.small.directory / "times", **self.options)

    def choose_id(self):
        return self.random.choice(sorted(self.small.rows))

    def choose_id_with_clip(self):
        return self.random.choice(sorted(self.small.rows.keys() - self.deleted))

    def add_row(self):
        self.small.add_item()

    def remove_row(self):
        if len(self.small.rows) > 14:
            name = self.choose_id()
            self.removed[name] = self.small.rows.pop(name)
            self.small.write_table()

    def restore_row(self):
        self.small.rows |= self.removed
        self.removed = {}
        self.small.write_table()

    def change_label(self):
        self.small.update_row(name := self.choose_id(), label=1 - self.small.rows[name]["label"])

    def change_split(self):
        self.small.update_row(self.choose_id(), split=self.random.choice(["train", "test"]))

    def change_speaker(self):
        self.small.update_row(self.choose_id(), speaker=f"s{self.random.randrange(4)}")

    def replace_clip(self):
        self.small.replace_clip(name := self.choose_id_with_clip())
        self.cut.discard(name)

    def swap_clips(self):
        a, b = self.choose_id_with_clip(), self.choose_id_with_clip()
        self.small.rows[a]["media"], self.small.rows[b]["media"] = (
            self.small.rows[k]["media"] for k in (b, a)
        )
        self.small.write_table()
        self.cut -= {a, b}

    def delete_clip(self):
        if (name := self.choose_id_with_clip()) in self.cut and len(self.deleted) < 4:
            self.update_source_copy()
            (self.small.directory / self.small.rows[name]["media"]).unlink()
            self.deleted.add(name)

    def move(self):
        self.count += 1
        self.small.directory = self.small.directory.rename(self.directory / f"home{self.count}")

    def change_option(self):
        self.clean(
            **self.random.choice(
                [{"mute_pauses": True}, {"mute_pauses": False}, {"drop": []}, {"drop": ["speaker"]}]
            )
        )

    def edit_cut(self):
        if not self.clean() or self.edits.get(name := self.choose_id_with_clip(), {}) is None:
            return
        cut_list, change = (
            self.small.cleaned_directory / "cuts.csv",
            self.random.choice([{"end": "1.3"}, {"start": "0.1"}, None]),
        )
        self.edits[name] = change and self.edits.get(name, {}) | change
        edit_cuts(cut_list, cut_list, **{name: change})
        assert self.clean()

    def clean(self, **options):
        try:
            benchtool.clean(self.small.table, **options, workdir=self.small.workdir)
        except BenchtoolError as error:
            assert self.deleted and "mute_pauses" in options, error
            return False
        self.options |= {key: value for key, value in options.items() if key != "alignments"}
        self.cut |= {name for name in self.small.rows if self.edits.get(name, {}) is not None}
        return True

    def update_source_copy(self):
        shutil.copytree(
            self.small.directory, self.source_copy, dirs_exist_ok=True, ignore=shutil.ignore_patterns("work")
        )

    def build_fresh_workspace(self):
        """A new workspace that is given the same decisions."""
        self.update_source_copy()
        self.count += 1
        work = self.directory / f"fresh{self.count}"
        if (
            assignments := self.small.workdir / "datasets/mine/assignments"
        ).is_dir():  # An item keeps its fold.
            shutil.copytree(assignments, work / "datasets/mine/assignments")
        benchtool.clean(
            self.source_copy / "mine.csv", alignments=self.source_copy / "times", **self.options, workdir=work
        )
        if self.edits:
            cut_list = work / "datasets" / "mine-r" / "cuts.csv"
            edit_cuts(cut_list, cut_list, **self.edits)
            benchtool.clean(workdir=work)
        return work

    def check_random_command(self):
        command = self.random.choice([load_contents, load_folds, compute_scores])
        try:
            actual = command(self.small.workdir)
        except BenchtoolError as error:
            if "is out of date" in str(error):
                assert self.clean()
            actual = run_or_get_error(command, self.small.workdir)
        with pytest.MonkeyPatch.context() as patch:
            # The reference run's reliance on cues is not compared, and would take a third of its time.
            patch.setattr("benchtool.evaluation.figures.select_run_cues", skip_cues)
            assert actual == run_or_get_error(command, self.build_fresh_workspace())
        current = [run for run in benchtool.list_runs(self.small.workdir).runs if not run.superseded]
        metrics = [compute_run_figures(find_run(run.name, self.small.workdir))["metrics"] for run in current]
        assert metrics in ([], [run_or_get_error(compute_scores, self.small.workdir)[0]])


def skip_cues(*_):
    raise BenchtoolError("The cues are not needed.")


def run_or_get_error(command, work):
    try:
        return command(work)
    except BenchtoolError as error:
        return [str(error)]


def load_contents(work):
    corpus = benchtool.prepare("mine-r", workdir=work)
    return (
        [(u.id, u.label, u.words, u.meta, u.clip.compute_digest()) for u in corpus.utterances],
        corpus.total,
        corpus.official,
    )


def load_folds(work):
    return [benchtool.find_split("mine-r", name, workdir=work).folds for name in ("folds", "speaker")]


def compute_scores(work):
    result = benchtool.evaluate(
        "mine-r", "ridge", modalities=["audio"], settings={"opensmile": False}, workdir=work
    )
    return result.metrics, result.predictions().to_dict()


@pytest.mark.parametrize("seed", range(2))
def test_each_result_equals_that_of_fresh_workspace(seed, tmp_path):
    session = Session(tmp_path, seed)
    edits = [
        session.add_row, session.remove_row, session.restore_row, session.change_label, session.change_split,
        session.change_speaker, session.replace_clip, session.swap_clips, session.delete_clip, session.move,
        session.change_option, session.edit_cut,
    ]  # fmt: skip
    for _ in range(STEP_COUNT):
        session.random.choice(edits)()
        if session.random.random() < 0.6:
            session.check_random_command()
    session.restore_row()
    assert session.clean()
    assert load_contents(session.small.workdir) == load_contents(session.build_fresh_workspace())
