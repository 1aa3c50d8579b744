"""Grouping runs into boards by their test items, and giving each run a title."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import Any

from benchtool.digests import compute_digest
from benchtool.evaluation.results import Evaluation
from benchtool.leaderboard.board import Board
from benchtool.runs.manifest import RunManifest

STATE_DIGEST_LENGTH = 6
_COLUMN_SETTINGS = ("shortcuts", "best_epoch_on_test")
"""These have their own columns. In a title, the second would suggest that the ranked score is optimistic."""


def build_boards(evaluations: Sequence[Evaluation], titles: Mapping[str, str]) -> list[Board]:
    """A board for each set of test items. `titles` overrides the default titles, by run name.

    Superseded runs come last, in separate boards for each version of their data.
    """
    groups: dict[str, list[Evaluation]] = defaultdict(list)
    for evaluation in sorted(evaluations, key=lambda evaluation: bool(evaluation.superseded)):
        groups[_compute_group_key(evaluation)].append(evaluation)
    boards = []
    for group in groups.values():
        manifests = [evaluation.run.manifest for evaluation in group]
        shared = _find_shared_overrides(manifests)
        entries = [
            (titles.get(evaluation.run.name) or _build_title(manifest, manifests, shared), evaluation)
            for manifest, evaluation in zip(manifests, group, strict=True)
        ]
        boards.append(Board(entries, shared_overrides=shared))
    return boards


def _find_shared_overrides(manifests: Sequence[RunManifest]) -> dict[str, Any]:
    """The overrides that all runs have. A table of predictions has no preset, and no settings to compare."""
    overrides = [manifest.spec.overrides for manifest in manifests if manifest.spec.preset]
    return {
        name: value
        for name, value in (overrides[0].items() if overrides else ())
        if name not in _COLUMN_SETTINGS and all(name in other and other[name] == value for other in overrides)
    }


def _compute_group_key(evaluation: Evaluation) -> str:
    spec, superseded = evaluation.run.spec, evaluation.superseded
    fingerprint_names = ("labels or text", "clips or cuts") if superseded else ("labels or text",)
    fingerprints = [spec.fingerprints.get(name) for name in fingerprint_names]
    labels = None if spec.fingerprints else evaluation.pooled.items.labels.tolist()
    test_ids = [(fold["test"], fold.get("test_ood")) for fold in evaluation.run.folds]
    return compute_digest(
        spec.test_on or spec.dataset, spec.split, test_ids, superseded, fingerprints, labels
    )


def _build_title(
    manifest: RunManifest, board_manifests: Sequence[RunManifest], shared_names: Container[str]
) -> str:
    """The model, with the overrides, features and object states that differ within the board."""
    spec = manifest.spec
    overrides = {
        name: value
        for name, value in spec.overrides.items()
        if name not in _COLUMN_SETTINGS and name not in shared_names
    }
    for stream in spec.modalities:
        if len({_get_feature_set_name(other, stream) for other in board_manifests} - {None}) > 1:
            overrides[f"{stream}_features"] = _get_feature_set_name(manifest, stream)
    parts = [spec.model.name, *(f"{name}={value}" for name, value in overrides.items())]
    if spec.tuned:
        parts.append("tuned")
    if spec.objective:
        parts.append(spec.objective.name + (f" on {' and '.join(spec.debias_on)}" if spec.debias_on else ""))
    if spec.test_on:
        parts.append(f"trained on {spec.dataset}")
    if manifest.folds_checked is False:
        parts.append("folds not checked")
    for role, component in spec.components.items():
        peers = (other.spec.components.get(role) for other in board_manifests)
        digests = {peer.object_digest for peer in peers if peer and peer.name == component.name}
        if component.object_digest and len(digests) > 1:
            parts.append(f"{role} state {component.object_digest[:STATE_DIGEST_LENGTH]}")
    return ", ".join(parts)


def _get_feature_set_name(manifest: RunManifest, stream: str) -> str | None:
    schema = manifest.features.get(stream)
    return (schema.get("name") or "extracted") if schema else None
