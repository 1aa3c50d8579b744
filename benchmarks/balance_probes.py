"""Weighted F1 on the balanced items of MUStARD++^R, for probes that share no code with the solver.

    python benchmarks/balance_probes.py WORKDIR

WORKDIR has the dataset mustard++-r and its split `balanced`. Each probe is fitted on a fold's training and
validation parts. The last rows also read the episode number in the id, which is not balanced by default.
"""

import sys

import numpy as np
import pandas as pd
import soundfile
from sklearn.ensemble import ExtraTreesClassifier, GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

import benchtool
from benchtool.report.tables import format_markdown_table

PROBES = {
    "logistic regression": LogisticRegression(max_iter=1000),
    "gradient boosting": GradientBoostingClassifier(random_state=0),
    "extra trees": ExtraTreesClassifier(min_samples_leaf=3, random_state=0),
    "RBF support vector machine": SVC(),
    "25 nearest neighbours": KNeighborsClassifier(25),
}


def build_cue_table(corpus):
    items = corpus.utterances
    numbers = pd.DataFrame(
        {
            "seconds": [soundfile.info(item.clip.audio).duration for item in items],
            "words": [len(item.text.split()) for item in items],
            "context": [len(item.context) for item in items],
        }
    ).map(np.log1p)
    categories = pd.DataFrame(
        {
            "speaker": corpus.get_column("speaker"),
            "show": corpus.get_column("show"),
            "family": [item.id[0] + "S" * ("S" in item.id) for item in items],
            "mark": [item.text.strip()[-1:] if item.text.strip()[-1:] in ".?!" else "" for item in items],
        }
    )
    table = pd.get_dummies(categories).join((numbers - numbers.mean()) / numbers.std())
    return table.set_axis(list(corpus.by_id)).astype(float)


def main(workdir):
    corpus = benchtool.prepare("mustard++-r", workdir=workdir)
    folds, cues = benchtool.find_split(corpus, "balanced").folds, build_cue_table(corpus)
    labels = pd.Series({item.id: item.label for item in corpus.utterances})
    balanced_ids = [item_id for fold in folds for item_id in fold["test_balanced"]]
    episodes = cues.index.to_series().str.extract(r"S\d+E(\d+)")[0].astype(float).fillna(8)
    trials = [(name, probe, cues) for name, probe in PROBES.items()]
    trials += [
        (f"{name}, with the episode", PROBES[name], cues.assign(episode=(episodes - 8) / 4))
        for name in list(PROBES)[:2]
    ]
    rows = []
    for name, probe, table in trials:
        predictions = pd.Series(-1, labels.index)
        for fold in folds:
            train_ids = fold["train"] + fold["valid"]
            probe.fit(table.loc[train_ids], labels[train_ids])
            predictions[fold["test"]] = probe.predict(table.loc[fold["test"]])
        scores = (
            f1_score(labels[ids], predictions[ids], average="weighted")
            for ids in (labels.index, balanced_ids)
        )
        rows.append([name, *(f"{100 * score:.1f}" for score in scores)])
    print(format_markdown_table(["Probe", f"All {len(labels):,}", f"Balanced {len(balanced_ids):,}"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
