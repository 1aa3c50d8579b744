"""The fingerprints of a run's inputs. The same functions identify a new run and check a stored one."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from benchtool.alignment.service import get_alignment_version
from benchtool.cues.service import compute_cue_fingerprint
from benchtool.datasets.corpus import Corpus
from benchtool.datasets.service import reload_dataset
from benchtool.datasets.split import Fold
from benchtool.digests import Fingerprints, compute_digest
from benchtool.features.encoder_spec import EncoderSpec
from benchtool.features.extraction import needs_word_times, resolve_feature_sources
from benchtool.features.service import WorkspaceFeatureStore
from benchtool.features.spec import select_speech_settings
from benchtool.models import CLOSED_FORM_MODELS, MODEL_VERSIONS
from benchtool.predictors.versions import PREDICTOR_VERSION
from benchtool.pretrained import find_cached_file
from benchtool.runs.manifest import RunManifest
from benchtool.runs.spec import RunSpec
from benchtool.settings import resolve_settings
from benchtool.splits.folds import collect_ids
from benchtool.splits.service import load_split_by_name
from benchtool.splits.staleness import BALANCED_PART
from benchtool.training.versions import FIT_VERSION, LOOP_VERSION, OBJECTIVES_VERSION, PCA_VERSION

_DATA_DEPENDENT_SETTINGS = ("precision", "context")


def compute_data_fingerprints(spec: RunSpec, corpus: Corpus, folds: Sequence[Fold]) -> Fingerprints:
    """The items, labels, metadata and split, which every run depends on."""
    used = corpus.filter_ids(collect_ids(folds), "not in the run")
    columns = sorted({column for column_group in spec.shortcut_columns for column in column_group})
    split_folds = [  # No fit reads the balanced part.
        {part: ids for part, ids in fold.items() if part != BALANCED_PART}
        for fold in load_split_by_name(used, spec.split).folds
    ]
    return {
        "list of items": compute_digest(list(reload_dataset(corpus).by_id)),
        "labels or text": used.lines_digest,
        "metadata": compute_digest([used.get_column(name) for name in columns]),
        "split": compute_digest(split_folds),
        **({"cues": compute_cue_fingerprint(corpus, spec.debias_on)} if spec.debias_on else {}),
    }


def compute_training_fingerprints(
    manifest: RunManifest, corpus: Corpus, test_corpus: Corpus | None
) -> Fingerprints:
    """The clips, features and code, which a trained run also depends on. Nothing is extracted."""
    spec, corpus = manifest.spec, _extend_to_stored_items(corpus)
    test_corpus = test_corpus and _extend_to_stored_items(test_corpus)
    feature_spec = replace(manifest.get_recorded_feature_spec("auto"), encoder_versions={})
    imported, encoders = resolve_feature_sources(corpus, feature_spec, WorkspaceFeatureStore(corpus))
    schemas = {
        name: _get_current_schema(encoder, manifest.features[name])
        for name, encoder in encoders.items()
        if name in manifest.features
    }
    test_imports = []
    if test_corpus:
        test_spec = manifest.get_recorded_feature_spec("auto", select_imports=False)
        test_streams, _ = resolve_feature_sources(test_corpus, test_spec, WorkspaceFeatureStore(test_corpus))
        test_imports = [stream.digest for stream in test_streams.values()]
    clips = []
    if encoders.keys() - {"text", "syntax"} or spec.settings.require_clips:
        for dataset in filter(None, (corpus, test_corpus)):
            contents = [(item.clip and item.clip.compute_digest(), item.words) for item in dataset.utterances]
            is_aligned = needs_word_times(dataset, encoders) or spec.settings.require_clips
            clips.append([contents, get_alignment_version(dataset) if is_aligned else None])
    return {
        "test items": compute_digest(test_corpus and test_corpus.lines_digest, *test_imports),
        "clips or cuts": compute_digest(clips),
        "features": compute_feature_fingerprint(
            {name: stream.digest for name, stream in imported.items()}, schemas
        ),
        **compute_group_fingerprint(corpus),
        **_compute_code_fingerprints(spec),
    }


def compute_predictor_fingerprints(spec: RunSpec, corpus: Corpus) -> Fingerprints:
    """The clips and code, which a predictor's run also depends on."""
    reads_clips = spec.modalities != ("text",) or spec.settings.require_clips
    items = _extend_to_stored_items(corpus).utterances if reads_clips else []
    return {
        "clips or cuts": compute_digest([item.clip and item.clip.compute_digest() for item in items]),
        "predictor code": f"version {PREDICTOR_VERSION}",
        "model's code": spec.model.source_digest,
        **({"model in memory": spec.model.class_digest} if spec.model.class_digest else {}),
    }


def compute_group_fingerprint(corpus: Corpus) -> Fingerprints:
    """Closed-form fits cross-validate by group."""
    return {"groups": compute_digest(corpus.get_groups(corpus.groups.whole))} if corpus.groups.whole else {}


def compute_feature_fingerprint(
    import_digests: Mapping[str, str], schemas: Mapping[str, Mapping[str, Any]]
) -> str:
    """Imported streams are identified by their content, and extracted ones by their schema."""
    without_widths = {
        name: {key: value for key, value in schema.items() if key != "width"}
        for name, schema in schemas.items()
    }
    return compute_digest(import_digests, without_widths)


def format_training_version(
    model_name: str, fit_version: int, loop_version: int, pca_version: int | None = None
) -> str:
    """A closed-form model does not depend on the gradient loop."""
    versions = {
        "fit": fit_version,
        "loop": None if model_name in CLOSED_FORM_MODELS else loop_version,
        "PCA": pca_version,
    }
    return ", ".join(f"{stage} {version}" for stage, version in versions.items() if version)


def has_preset_changed(manifest: RunManifest, corpus: Corpus) -> bool:
    """Whether the run's preset and overrides now resolve to other settings or options."""
    spec, schemas = manifest.spec, manifest.features
    settings, options = resolve_settings(
        str(spec.preset), spec.model.name, corpus.source.reader, corpus.language, spec.overrides, len(corpus)
    )
    is_audio_imported = "origin" in schemas.get("audio", {})
    has_speech_input = "speech" in schemas if is_audio_imported else "audio" in schemas
    settings = select_speech_settings(
        settings, spec.overrides, has_speech_input, is_audio_imported, spec.base_model in CLOSED_FORM_MODELS
    )
    settings = replace(settings, **{name: getattr(spec.settings, name) for name in _DATA_DEPENDENT_SETTINGS})
    return compute_digest(asdict(settings), options) != compute_digest(asdict(spec.settings), spec.options)


def _extend_to_stored_items(corpus: Corpus) -> Corpus:
    """`corpus` with the stored items that it lacks, so that a run on a subset is checked like any other."""
    stored = reload_dataset(corpus)
    items = list((stored.by_id | corpus.by_id).values())
    return replace(corpus, utterances=items, unlabelled=stored.unlabelled, left_out=stored.left_out)


def _compute_code_fingerprints(spec: RunSpec) -> Fingerprints:
    """Built-in code is identified by integer versions, and users' code by digests."""
    uses_pca = spec.settings.input_width or any(values.get("input_width") for values in spec.tuned)
    versions = FIT_VERSION, LOOP_VERSION, PCA_VERSION if uses_pca else None
    fingerprints = {"training code": format_training_version(spec.model.name, *versions)}
    built_in_versions = {"model": MODEL_VERSIONS.get(spec.base_model), "objective": OBJECTIVES_VERSION}
    for role, component in spec.components.items():
        fingerprints[f"{role}'s code"] = (
            f"version {built_in_versions.get(role)}" if component.is_built_in else component.source_digest
        )
        if component.class_digest:
            fingerprints[f"{role} in memory"] = component.class_digest
    if spec.base_model and not spec.model.is_built_in:
        fingerprints["base model"] = f"version {built_in_versions['model']}"
    return fingerprints


def _get_current_schema(encoder: EncoderSpec, recorded_schema: Mapping[str, Any]) -> Mapping[str, Any]:
    """The current schema of `encoder`. A model that is not cached is not downloaded to check it."""
    if encoder.user_encoder or not encoder.uses_device:
        return encoder.schema
    name = encoder.config["encoder"]
    return encoder.schema if Path(name).is_dir() or find_cached_file(name, "config.json") else recorded_schema
