"""Count the first and last words that the cut loses, by transcribing clips before and after it with Whisper.

    python benchmarks/cut_real_clips.py DATA/mustard++-raw --workdir WORK

Whisper's transcript of the uncut clip is aligned with the line, which gives the line's first and last spoken
words. Such a word is lost if the transcript of the cut clip lacks it, and gained in the reverse case. Gains
estimate Whisper's own noise. With --baseline, the cuts that differ from that cuts.csv are compared with it.
"""

import argparse
import hashlib
import random
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np
from cut_recognizer import Recognizer

import benchtool
from benchtool.alignment.cuts import read_cuts
from benchtool.alignment.spelling import get_default_terms
from benchtool.datasets.words import split_words
from benchtool.media.decode import SAMPLE_RATE, read_audio


def normalize_terms(text):
    return [term.replace("'", "") for word in split_words(text) for term in get_default_terms(word)]


def find_spoken_indices(terms, transcript):
    """The indices of `terms` that `transcript` contains, in order."""
    blocks = SequenceMatcher(None, terms, normalize_terms(transcript), autojunk=False).get_matching_blocks()
    return [block.a + offset for block in blocks for offset in range(block.size)]


def is_held_out(item_id):
    """Whether the item is in the half on which no review rule was chosen."""
    return hashlib.sha1(item_id.encode()).digest()[0] % 2 == 1


def print_lost_words(name, cuts, raw, recognizer):
    """Print the counts for `cuts`, and the transcripts of each clip that loses a word."""
    clips = [read_audio(raw.by_id[cut.id].clip.audio) for cut in cuts]
    cut_clips = [
        audio[round(cut.start * SAMPLE_RATE) : round(cut.end * SAMPLE_RATE)]
        for cut, audio in zip(cuts, clips, strict=True)
    ]
    transcripts = recognizer.transcribe_clips(clips + cut_clips)
    changes, details = [], []
    for cut, before, after in zip(cuts, transcripts, transcripts[len(cuts) :], strict=False):
        terms = normalize_terms(raw.by_id[cut.id].text)
        index_lists = [find_spoken_indices(terms, transcript) for transcript in (before, after)]
        first_indices = [min(indices, default=len(terms)) for indices in index_lists]
        last_indices = [max(indices, default=-1) for indices in index_lists]
        changes.append(np.sign([first_indices[1] - first_indices[0], last_indices[0] - last_indices[1]]))
        if max(changes[-1]) > 0:
            details.append(f"    {cut.id}: {before[:120]!r} becomes {after[:120]!r}")
    lost_counts, gained_counts = ((np.reshape(changes, (-1, 2)) == sign).sum(axis=0) for sign in (1, -1))
    print(f"{name}: {len(cuts)} clips; first and last words lost {lost_counts}, gained {gained_counts}")
    print(*details, sep="\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("--workdir", type=Path, required=True, help="holds the cuts and Whisper's cache")
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--sample-size", type=int, default=100, help="of the ok clips that lack no word")
    parser.add_argument("--baseline", type=Path, help="the cuts.csv of another version")
    arguments = parser.parse_args()

    raw = benchtool.prepare("mustard++", source=arguments.source, workdir=arguments.workdir)
    cuts = [cut for cut in benchtool.clean(raw).list_cuts("utterance") if cut.is_kept]
    for name, expected in (("development", False), ("held-out", True)):
        statuses = [cut.status for cut in cuts if is_held_out(cut.id) == expected]
        print(f"{name} half: {statuses.count('review')} of {len(statuses)} to review")
    ok_cuts = [cut for cut in cuts if cut.status == "ok"]
    complete_cuts = [cut for cut in ok_cuts if not cut.lacks_words]
    groups = {}
    if arguments.baseline:
        baseline = read_cuts(arguments.baseline)
        moved_cuts = [
            cut for cut in cuts if (cut.start, cut.end) != (baseline[cut.key].start, baseline[cut.key].end)
        ]
        cleared_cuts = [cut for cut in ok_cuts if baseline[cut.key].status == "review"]
        groups = {
            "moved, before": [baseline[cut.key] for cut in moved_cuts],
            "moved, after": moved_cuts,
            "review to ok, development": [cut for cut in cleared_cuts if not is_held_out(cut.id)],
            "review to ok, held-out": [cut for cut in cleared_cuts if is_held_out(cut.id)],
        }
    groups |= {
        "ok, sample": random.Random(0).sample(complete_cuts, min(arguments.sample_size, len(complete_cuts))),
        "ok, lacks words": [cut for cut in ok_cuts if cut.lacks_words],
        "review": [cut for cut in cuts if cut.status == "review"],
    }
    recognizer = Recognizer(arguments.model, arguments.workdir / "whisper-cache.jsonl")
    for name, group_cuts in groups.items():
        print_lost_words(name, group_cuts, raw, recognizer)


if __name__ == "__main__":
    main()
