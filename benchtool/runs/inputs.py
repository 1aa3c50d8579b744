"""The loaded inputs of a run: its features and folds, from which each fit's job is created."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self

from benchtool.datasets.corpus import Corpus
from benchtool.datasets.split import Fold
from benchtool.errors import BenchtoolError
from benchtool.executor import Executor
from benchtool.features.extraction import (
    FeatureSpec,
    FeatureStore,
    choose_modalities,
    plan_extraction,
    run_extraction,
)
from benchtool.runs.spec import RunSpec
from benchtool.settings import Settings, build_dataclass
from benchtool.training.examples import Examples
from benchtool.training.job import FitJob

if TYPE_CHECKING:
    from benchtool.cues.cue_model import CueModel


@dataclass(frozen=True)
class RunInputs:
    spec: RunSpec
    examples: Examples
    folds: list[Fold]
    device: str
    test_examples: Examples | None = None
    """Another form of the dataset, from which the test items are taken."""
    cue_models: "tuple[CueModel, ...]" = ()
    """The models of `spec.debias_on`. Only training needs them."""

    @property
    def schemas(self) -> dict[str, dict[str, Any]]:
        return {name: stream.schema for name, stream in self.examples.streams.items()}

    @property
    def is_single_core(self) -> bool:
        """Whether a fit needs only one CPU core. This imports torch."""
        from benchtool.pretrained import choose_device

        return not self.spec.settings.fine_tunes_encoder and choose_device(self.device).type == "cpu"

    def list_shortcuts(self) -> tuple[str, ...]:
        """The shortcuts that reach the model. Steps around the words of an uncut clip hold its laughter."""
        reads_clips = self.spec.reads_waveform or any(
            stream.is_word for stream in self.examples.streams.values()
        )
        has_laughter = reads_clips and self.examples.corpus.cleaned_from is None
        if "laughter" in self.spec.settings.shortcuts and not has_laughter:
            raise BenchtoolError("The laughter shortcut needs audio or video from uncut clips.")
        return tuple(dict.fromkeys([*self.spec.settings.shortcuts, *["laughter"] * has_laughter]))

    def with_test_corpus(self, test_corpus: Corpus, feature_store: FeatureStore, executor: Executor) -> Self:
        """Test on another form of the items. Each fold keeps the test items that `test_corpus` has."""
        corpus = self.examples.corpus
        if test_corpus.task != corpus.task:
            raise BenchtoolError(f"{test_corpus.name} and {corpus.name} have different kinds of label.")
        shared_ids = test_corpus.by_id.keys() & corpus.by_id.keys()
        if not shared_ids or any(test_corpus.by_id[i].text != corpus.by_id[i].text for i in shared_ids):
            raise BenchtoolError(
                f"--test-on takes another form of the same items, and {test_corpus.name} does not have the "
                f"ids and texts of {corpus.name}. For new items, use predict and then score."
            )
        feature_spec = self.spec.get_feature_spec(self.device)
        test_examples = load_matching_examples(
            self.spec, feature_spec, self.schemas, test_corpus, feature_store, executor
        )
        folds: list[Fold] = [
            {
                part: [i for i in ids if i in test_examples.corpus.by_id or "test" not in part]
                for part, ids in fold.items()
            }
            for fold in self.folds
        ]
        if not all(ids for fold in folds for ids in fold.values()):
            raise BenchtoolError(f"{test_corpus.name} has none of the test items of one of the folds.")
        return replace(
            self, spec=replace(self.spec, test_on=test_corpus.name), test_examples=test_examples, folds=folds
        )

    def preload_training_modules(self) -> None:
        """Import once what each forked worker would otherwise import."""
        import_module("benchtool.training.fit")

    def load_into_memory(self) -> Self:
        test_examples = self.test_examples and self.test_examples.load_into_memory()
        return replace(self, examples=self.examples.load_into_memory(), test_examples=test_examples)

    def create_job(self, fold_index: int, seed: int, trial_values: Mapping[str, Any] | None = None) -> FitJob:
        """The job of one fit. `trial_values` replace the fold's tuned settings and options."""
        spec, setting_names = self.spec, {field.name for field in fields(Settings)}
        values = trial_values or (spec.tuned[fold_index] if spec.tuned else {})
        settings = asdict(spec.settings) | {name: values[name] for name in values.keys() & setting_names}
        return FitJob(
            spec.model,
            spec.options | {name: values[name] for name in values.keys() - setting_names},
            build_dataclass(Settings, settings, "the settings"),
            self.examples,
            self.folds[fold_index],
            (seed, fold_index),
            self.device,
            spec.objective,
            self.test_examples,
            self.cue_models,
        )


def load_examples(
    spec: RunSpec, feature_spec: FeatureSpec, corpus: Corpus, feature_store: FeatureStore, executor: Executor
) -> Examples:
    """The features of `corpus`. The model's options are validated before anything is extracted."""
    features = plan_extraction(corpus, feature_spec, feature_store, executor)
    if not features.is_finished:
        spec.validate_options()
    features = run_extraction(features, feature_store, feature_spec.device, executor)
    return Examples(features.corpus, features.streams, spec.shortcut_columns)


def load_matching_examples(
    spec: RunSpec,
    feature_spec: FeatureSpec,
    schemas: Mapping[str, Mapping[str, Any]],
    corpus: Corpus,
    feature_store: FeatureStore,
    executor: Executor,
) -> Examples:
    """The features of `corpus` for a model that was trained on `schemas`. Any other schema is refused."""
    if feature_spec.modalities:
        choose_modalities(corpus, feature_spec.modalities, feature_store)
    examples = load_examples(spec, feature_spec, corpus, feature_store, executor)
    for name, schema in schemas.items():
        actual = examples.streams[name].schema if name in examples.streams else {}
        # The code of a user's encoder is verified through its component.
        ignored_keys = {"code", "name"} | (
            {"origin"} if actual.get("name", 0) == schema.get("name") else set()
        )
        differences = [
            f"{key} is {actual.get(key)!r}, expected {expected!r}"
            for key, expected in schema.items()
            if key not in ignored_keys and actual.get(key) != expected
        ]
        if differences and name != "floor_text":
            raise BenchtoolError(
                f"The {name} features of {corpus.name} differ from the model's: {'; '.join(differences)}. "
                "A model is only applied to features of the kind that it was trained on. Restore that "
                "encoder or attach such features, or train the model again."
            )
    return examples
