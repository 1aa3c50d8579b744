"""Golden outputs of the built-in models, preprocessing, the training loop, the objectives and zero-shot.

training.json stores each case's outputs with the versions that they depend on. After changing an output on
purpose, raise its version and run `python -m tests.golden.test_training`. That command rewrites the entries
whose versions changed and adds new ones. It refuses to change an entry whose versions are unchanged.

Weights, inputs, noise and dropout masks come from NumPy, so no output depends on torch's random generator.
"""

import json
import sys
import tempfile
import zlib
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
import torch

from benchtool.components import Component
from benchtool.cues.cue_model import build_cue_models
from benchtool.datasets.corpus import Corpus, Groups, Task, Utterance
from benchtool.datasets.stream import Stream
from benchtool.models import CLOSED_FORM_MODELS, MODEL_VERSIONS, MODELS
from benchtool.models.base import Model, Problem
from benchtool.models.part import TrainingPart
from benchtool.predictors.language_model import LIKELIHOOD_VERSION, LanguageModel, Options
from benchtool.settings import Settings
from benchtool.training import learning, trainer
from benchtool.training.baselines import predict_baselines
from benchtool.training.batching import Batcher
from benchtool.training.examples import Examples, MeanFeatures
from benchtool.training.fit import run_fit
from benchtool.training.job import FitJob
from benchtool.training.network import Network
from benchtool.training.objectives import OBJECTIVES
from benchtool.training.scaling import Scaler, Scaling
from benchtool.training.schedule import Schedule
from benchtool.training.versions import FIT_VERSION, LOOP_VERSION, OBJECTIVES_VERSION, PCA_VERSION

GOLDEN_PATH = Path(__file__).with_name("training.json")
TASKS = {"classes": Task(("a", "b", "c")), "scores": Task(limit=3.0)}
WIDTHS = {"text": 6, "audio": 5, "video": 4}
IDS = [f"u{index}" for index in range(86)]
FOLD = {"train": IDS[:64], "valid": IDS[64:80], "test": IDS[80:]}


def generate_values(name, *shape):
    """Uniform float32 values with mean 0 and variance 1, which depend only on `name` and `shape`."""
    generator = np.random.RandomState(zlib.crc32(name.encode()))  # Its stream is frozen across releases.
    return generator.uniform(-(3**0.5), 3**0.5, shape).astype(np.float32)


@torch.no_grad()
def fill_parameters(module):
    for name, parameter in module.named_parameters():
        values = torch.from_numpy(generate_values(name, *parameter.shape))
        if parameter.ndim > 1:
            parameter.copy_(values / (parameter.numel() / len(parameter)) ** 0.5)
        else:
            parameter.copy_(0.1 * values + name.endswith("weight"))
    return module


@contextmanager
def patch_torch_sampling():
    def sample_normal(*shape, device=None):
        return torch.from_numpy(generate_values("normal", *shape))

    def sample_uniform(*shape, device=None):
        return torch.from_numpy(generate_values("uniform", *shape)) / 12**0.5 + 0.5

    def apply_dropout(values, p=0.5, training=True, inplace=False):
        return values * (sample_uniform(*values.shape) >= p) / (1 - p) if training else values

    def apply_attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False):
        return apply_dropout(torch_attention(query, key, value, attn_mask, is_causal=is_causal), dropout_p)

    torch_attention = torch.nn.functional.scaled_dot_product_attention
    samplers = {"randn": sample_normal, "rand": sample_uniform}
    with (
        mock.patch.multiple(torch, **samplers, randn_like=lambda values: sample_normal(*values.shape)),
        mock.patch("torch.nn.functional.dropout", apply_dropout),
        mock.patch("torch.nn.functional.scaled_dot_product_attention", apply_attention),
    ):
        yield


@cache
def generate_examples(task_name):
    """Unaligned streams. Text and audio predict the label; the video, the words and `studio` are a cue."""
    task, signal = TASKS[task_name], generate_values("signal", len(IDS)).astype(float)
    labels = np.digitize(signal, [-0.7, 0.4]) if task.classes else signal + 0.3
    is_north = signal + generate_values("studio", len(IDS)) > 0
    utterances = [
        Utterance(
            item_id,
            "a good film" if is_north[index] else "a bad film",
            labels[index].item(),
            meta={"studio": "north" if is_north[index] else "south", "video": f"v{index // 2}"},
        )
        for index, item_id in enumerate(IDS)
    ]
    shifts, streams = {"text": signal, "audio": 0.5 * signal, "video": is_north}, {}
    for modality, width in WIDTHS.items():
        arrays = {
            item_id: generate_values(modality + item_id, 1 + (index + width) % 4, width)
            + generate_values(f"mean {modality} {item_id}", width)
            + shifts[modality][index] * (np.arange(width) < 2)
            for index, item_id in enumerate(IDS)
        }
        arrays[IDS[-1]][0, -1] = 100  # An outlier, which scaling clips.
        streams[modality] = Stream.from_arrays(arrays)
    return Examples(Corpus("golden", task, utterances, groups=Groups(whole="video")), streams)


@cache
def build_cue(task_name):
    return build_cue_models([generate_examples(task_name).corpus])["studio"]


def create_job(task_name, model_name, **settings):
    model, examples = Component.resolve(model_name, "model", MODELS), generate_examples(task_name)
    return FitJob(model, {}, Settings(**settings), replace(examples, memo={}), FOLD, device="cpu")


def create_identity_scalers():
    return {name: Scaler(*np.float32([[0] * width, [1] * width])) for name, width in WIDTHS.items()}


def compute_model_outputs(model_name, task_name):
    """The prediction in evaluation mode, and the loss terms of a third step, when loss state has built up."""
    examples, ids = generate_examples(task_name), IDS[:8]
    task, labels = examples.corpus.task, examples.get_labels(ids)
    batch = Batcher(examples, Settings(), Scaling(create_identity_scalers()), True, (), None)(ids).batch
    model_class = Component.resolve(model_name, "model", MODELS).load(Model)
    model = fill_parameters(model_class(Problem(WIDTHS, task), model_class.options_type()))
    means = {name: MeanFeatures(examples, name, ids) for name in WIDTHS}
    with torch.no_grad(), patch_torch_sampling():
        model.start(TrainingPart(task, ids, labels, means, np.zeros(len(ids), int)))
        outputs = {"prediction": model.eval()(batch)["prediction"][:3]}
        if hasattr(model, "adapt"):
            text = batch.streams["text"]
            outputs["adapt"] = model.adapt(text.values, text.mask.float().diag_embed(), batch)[0, 0]
        model.train().batch_rows = torch.arange(len(ids))
        training_output = model(batch)
        for _ in range(3):
            terms = model.loss(training_output, torch.tensor(labels.tolist()))
    return outputs | {f"loss {name}": term for name, term in terms.items()}


def compute_decoding_outputs(task_name):
    task, labels = TASKS[task_name], generate_examples(task_name).get_labels(IDS[:3])
    outputs = generate_values("outputs", 6, len(task.classes) or 1)
    return {"targets": task.encode_targets(labels), "decoded": task.decode_outputs(outputs)}


def compute_scaling_outputs(task_name):
    examples, outputs = generate_examples(task_name), {}
    for width in (0, 3):
        scaling = Scaling.fit(examples, list(WIDTHS), FOLD["train"], width)
        batch = Batcher(examples, Settings(), scaling, False, (), None)(IDS[-2:]).batch
        outputs[f"label {width}"] = scaling.label_moments
        for name, steps in batch.streams.items():
            # The sign of a principal component depends on the LAPACK build.
            outputs[f"{name} {width}"] = steps.values[1, 0].abs() if width else steps.values[1, 0]
    return outputs | {f"{name} noise": scaler.noise for name, scaler in scaling.streams.items()}


def compute_batching_outputs(task_name):
    examples, outputs = replace(generate_examples(task_name), shortcuts=(("studio",),), memo={}), {}
    categories = sorted({value for item_id in IDS for value in examples.get_categories(item_id)})
    model, task = Component.resolve("linear", "model", MODELS), examples.corpus.task
    for level in ("step", "utterance"):
        settings, scalers = Settings(utterance_level=level == "utterance"), create_identity_scalers()
        inputs = Batcher(examples, settings, Scaling(scalers), True, categories, None)(IDS[:2])
        network = fill_parameters(Network(model, {}, settings, task, scalers, False, len(categories)))
        outputs[f"{level} prediction"] = network.eval()(inputs)["prediction"].detach()
        outputs[f"{level} edges"] = inputs.batch.edges.sum(1) / 100
        outputs[f"{level} spans"] = inputs.batch.streams["text"].spans[0]
    return outputs


def compute_baseline_outputs(task_name):
    return predict_baselines(create_job(task_name, "majority"))


def compute_cue_outputs(task_name):
    """What users' objectives read. Their runs do not depend on `OBJECTIVES_VERSION`."""
    job = replace(create_job(task_name, "ridge"), cues=(build_cue(task_name),))
    part = learning.build_trainer(job, FOLD["train"]).part
    return {"groups": part.groups[:6], "leaning": part.leaning[:3], "balance": part.balance[:6]}


def summarize_fit(job):
    with patch_torch_sampling():
        result = run_fit(job)
    selected_epoch = result.summary["chosen"]
    return {
        **{name: values for name, values in result.columns.items() if name != "label"},
        **({} if result.probabilities is None else {"probabilities": result.probabilities[:2]}),
        **{name: value for name, value in selected_epoch.items() if name == "epoch" or "loss" in name},
        "learned_from": result.summary["learned_from"],
    }


def compute_fit_outputs(model_name, settings, task_name):
    return summarize_fit(create_job(task_name, model_name, **settings))


def compute_augmentation_outputs(task_name):
    examples, settings = generate_examples(task_name), Settings(input_dropout=0.3, modality_dropout=0.5)
    scalers = {
        name: replace(scaler, noise=np.full(scaler.width, 0.5, np.float32))
        for name, scaler in create_identity_scalers().items()
    }
    model = Component.resolve("linear", "model", MODELS)
    network = fill_parameters(Network(model, {}, settings, examples.corpus.task, scalers, False, 0))
    with torch.no_grad(), patch_torch_sampling():
        return network.train()(Batcher(examples, settings, Scaling(scalers), False, (), None)(IDS[:4]))


def compute_schedule_outputs():
    schedules = [
        Schedule.from_settings(Settings(epochs="auto"), item_count) for item_count in (20, 500, 50_000)
    ]
    losses = [generate_values(f"epoch {index}", 50) + offset for index, offset in enumerate((1, 0, 0.5, 2))]
    return {
        "epochs": [schedule.epochs for schedule in schedules],
        "patience": [schedule.patience for schedule in schedules],
        "selected": [
            schedule.select_epoch(losses)
            for schedule in (schedules[0], Schedule.from_settings(Settings(), 20))
        ],
    }


def compute_objective_outputs(objective_name, task_name):
    job = create_job(task_name, "linear", epochs=2, learning_rate=0.05, input_width=4, input_noise=0.0)
    objective = Component.resolve(objective_name, "method", OBJECTIVES)
    outputs = summarize_fit(replace(job, objective=objective, cues=(build_cue(task_name),)))
    return {name: values for name, values in outputs.items() if not name.startswith("shuffled")}


def compute_likelihood_outputs(architecture):
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = ["<pad>", "<unk>", "the", "good", "Good", "bad", "Bad", "film", "Answer", ":", "user", "bot"]
    backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="<unk>")
    if architecture == "t5":
        sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
        sizes["decoder_start_token_id"] = 0
        config = transformers.T5Config(vocab_size=len(words), **sizes)
        network = transformers.T5ForConditionalGeneration(config)
    else:
        config = transformers.GPT2Config(vocab_size=len(words), n_embd=8, n_layer=1, n_head=2)
        network = transformers.GPT2LMHeadModel(config)
    if architecture == "chat":
        tokenizer.chat_template = "user {{ messages[0].content }} bot"
    with tempfile.TemporaryDirectory() as directory:
        fill_parameters(network).save_pretrained(directory)
        tokenizer.save_pretrained(directory)
        prompts = ["the good film", "bad", "good " * 100 + "the bad film " * 150]  # The last is truncated.
        model = LanguageModel(Options(directory), "cpu")
        return {"likelihoods": model.compute_likelihoods(prompts, ["good", "bad film"])}


class Case(NamedTuple):
    versions: dict[str, int]
    compute_outputs: Callable[[], dict]

    def compute_entry(self):
        outputs = {
            name: [float(f"{value:.6g}") for value in np.ravel(np.asarray(values))]
            for name, values in self.compute_outputs().items()
        }
        return {"versions": self.versions, "outputs": outputs}


def build_cases():
    fit = {"FIT_VERSION": FIT_VERSION}
    pca = fit | {"PCA_VERSION": PCA_VERSION}
    loop = pca | {"LOOP_VERSION": LOOP_VERSION}
    linear = {"linear": MODEL_VERSIONS["linear"]}
    loop_settings = {
        "fixed epochs": {"epochs": 3, "learning_rate": 0.05, "weight_decay": 0.5, "score_loss": "absolute"},
        "auto epochs": {"epochs": "auto", "learning_rate": 0.02, "average_weights": True},
    }
    cases = {"loop/schedule": Case(loop, compute_schedule_outputs)}

    def add_cases(case_name, versions, function, *arguments):
        for task_name in TASKS:
            cases[f"{case_name}/{task_name}"] = Case(versions, partial(function, *arguments, task_name))

    for name, version in MODEL_VERSIONS.items():
        add_cases(f"model/{name}", {name: version}, compute_model_outputs, name)
    add_cases("fit/decoding", fit, compute_decoding_outputs)
    add_cases("fit/scaling", pca, compute_scaling_outputs)
    add_cases("fit/batching", fit | linear, compute_batching_outputs)
    add_cases("fit/baselines", fit, compute_baseline_outputs)
    add_cases("fit/cues", fit, compute_cue_outputs)
    for name in CLOSED_FORM_MODELS:
        settings = {"epochs": "auto", "input_width": 3}
        add_cases(f"fit/{name}", pca | {name: MODEL_VERSIONS[name]}, compute_fit_outputs, name, settings)
    add_cases("loop/augmentation", loop | linear, compute_augmentation_outputs)
    for name, settings in loop_settings.items():
        add_cases(f"loop/{name}", loop | linear, compute_fit_outputs, "linear", settings)
    for name in OBJECTIVES:
        versions = loop | linear | {"OBJECTIVES_VERSION": OBJECTIVES_VERSION}
        add_cases(f"objective/{name}", versions, compute_objective_outputs, name)
    for name in ("t5", "causal", "chat"):
        versions = {"LIKELIHOOD_VERSION": LIKELIHOOD_VERSION}
        cases[f"zero-shot/{name}"] = Case(versions, partial(compute_likelihood_outputs, name))
    return cases


def find_changed_outputs(actual_entry, expected_entry):
    actual, expected = actual_entry["outputs"], expected_entry["outputs"]
    return {
        name: {"actual": actual.get(name), "expected": expected.get(name)}
        for name in actual | expected
        if name not in actual or actual[name] != pytest.approx(expected.get(name, []), rel=1e-3, abs=5e-5)
    }


def update_golden_file(path, cases):
    """Write the entries that are new or have new versions. Exit without writing if any other has changed."""
    stored_entries, entries = json.loads(path.read_text()) if path.is_file() else {}, {}
    for name, case in cases.items():
        entries[name], stored_entry = case.compute_entry(), stored_entries.get(name)
        if stored_entry and stored_entry["versions"] == case.versions:
            if changed_outputs := find_changed_outputs(entries[name], stored_entry):
                sys.exit(f"{name} changed at the same versions {case.versions}: {changed_outputs}")
            entries[name] = stored_entry
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


CASES = build_cases()


@pytest.mark.parametrize("case_name", CASES)
def test_outputs_match_golden_entry(case_name):
    case, entry = CASES[case_name], json.loads(GOLDEN_PATH.read_text()).get(case_name)
    assert entry and entry["versions"] == case.versions, "Run `python -m tests.golden.test_training`."
    assert find_changed_outputs(case.compute_entry(), entry) == {}, f"Raise one of {case.versions}."


def test_update_requires_a_new_version(tmp_path):
    path = tmp_path / "golden.json"
    update_golden_file(path, {"case": Case({"model": 1}, lambda: {"output": 1.0})})
    with pytest.raises(SystemExit, match="same versions"):
        update_golden_file(path, {"case": Case({"model": 1}, lambda: {"output": 1.01})})
    assert json.loads(path.read_text())["case"]["outputs"] == {"output": [1.0]}
    update_golden_file(path, {"case": Case({"model": 2}, lambda: {"output": 1.01})})
    assert json.loads(path.read_text())["case"]["outputs"] == {"output": [1.01]}


@pytest.mark.parametrize("model_name", CLOSED_FORM_MODELS)
def test_closed_form_model_ignores_gradient_loop(model_name, monkeypatch):
    job = create_job("scores", model_name, epochs="auto", input_width=3)
    expected = summarize_fit(job)
    monkeypatch.delattr(trainer.AdamW, "step")
    monkeypatch.delattr(trainer, "compute_rate_factor")
    monkeypatch.delattr(trainer.Trainer, "step")
    monkeypatch.setattr(learning, "REFIT_ITEM_THRESHOLD", 0)
    monkeypatch.setattr(Schedule, "from_settings", lambda *_: Schedule(epochs=7, patience=1))
    settings = replace(job.settings, average_weights=True, input_noise=5.0, input_dropout=0.5, batch_size=3)
    np.testing.assert_equal(summarize_fit(replace(job, settings=settings)), expected)


if __name__ == "__main__":
    update_golden_file(GOLDEN_PATH, CASES)
