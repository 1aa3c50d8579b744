"""Tests of each comparison model against its definition, and of invariants of every model."""

import itertools
import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import MultivariateNormal, Normal, kl_divergence
from torch.nn import functional as F
from torch.testing import assert_close

from benchtool.datasets.corpus import SARCASM, Task
from benchtool.errors import BenchtoolError
from benchtool.models import MODELS, mmim
from benchtool.models.base import Problem
from benchtool.models.layers import add_positional_encoding
from benchtool.models.part import TrainingPart
from tests.tasks import load_model_class

LABELS = torch.tensor([0, 1, 1, 0])
COMPARISON_MODELS = ("misa", "self-mm", "mmim", "c-mib", "almt", "tbje", "gated")


@pytest.fixture
def build_model(widths):
    def build_model(name, task=SARCASM, **options):
        torch.manual_seed(0)
        model_type = load_model_class(name)
        return model_type(Problem(widths, task), model_type.options_type(**options)).eval()

    return build_model


def start_training(model, labels=LABELS):
    """Put `model` in training mode, with the batch as the whole training part."""
    ids = list(map(str, range(len(labels))))
    model.start(TrainingPart(model.problem.task, ids, labels.numpy(), {}, np.zeros(len(labels), int)))
    model.batch_rows = torch.arange(len(labels))
    return model.train()


def compute_cross_entropy(logits):
    return -logits.softmax(1)[range(4), LABELS].log().mean()


@pytest.mark.parametrize("name", MODELS)
def test_prediction_is_independent_of_batch_and_padding(name, build_model, items, build_batch):
    model = build_model(name, Task(limit=3))
    for parameter in model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    unbatched = torch.cat([model(build_batch([item]))["prediction"] for item in items])
    assert_close(model(build_batch(items))["prediction"], unbatched, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"majority", "ridge", "mag"}))
def test_every_parameter_receives_a_gradient(name, build_model, items, build_batch):
    model = start_training(build_model(name)) if name in COMPARISON_MODELS else build_model(name).train()
    for _ in range(2):  # MMIM's entropy needs an earlier batch.
        sum(model.loss(model(build_batch(items)), LABELS).values()).backward()
    assert [name for name, weight in model.named_parameters() if weight.grad is None] == []


def test_late_fusion_averages_predictions(build_model, items, build_batch):
    model = build_model("late-fusion")
    expected = sum(model.heads[name](steps.mean(0)) for name, steps in items[2].items()) / 3
    assert_close(model(build_batch(items))["prediction"][2], expected)


@pytest.mark.parametrize("name", ["tfn", "lmf"])
def test_tensor_fusion_is_a_linear_map_of_the_outer_product(name, build_model, items, build_batch):
    model = build_model(name, text_width=3, audio_width=2, video_width=4, width=5)
    z = [torch.cat([model.reduce[m](steps.mean(0)), torch.ones(1)]) for m, steps in items[2].items()]
    if name == "tfn":
        weight, bias = model.fusion.weight.view(5, 4, 3, 5), model.fusion.bias
    else:
        weight, bias = torch.einsum("rto,rao,rvo->otav", *model.factors), model.bias
    expected = model.head(torch.einsum("otav,t,a,v->o", weight, *z) + bias)
    assert_close(model(build_batch(items))["prediction"][2], expected)


def test_mult_crosses_every_ordered_pair(build_model, items, build_batch):
    model, item = build_model("mult", width=4, heads=2, layers=1, future_mask=False), items[2]
    x = {name: (steps @ model.embed[name].weight[:, :, 0].T)[None] for name, steps in item.items()}
    masks = {name: torch.ones(1, len(steps), dtype=torch.bool) for name, steps in item.items()}
    last_states = []
    for target in item:
        attended = [model.cross[f"{s}_to_{target}"](x[target], masks[s], x[s]) for s in item if s != target]
        last_states.append(model.memory[target](torch.cat(attended, 2), masks[target])[0, -1])
    fused = torch.cat(last_states)
    assert len(model.cross) == 6
    assert_close(model(build_batch(items))["prediction"][2], model.head(fused + model.residual(fused)))

    layer, target, source = model.cross["audio_to_text"].layers[0], x["text"][0], x["audio"][0]
    query, (key, value) = layer.query(layer.norm(target)), layer.key_value(layer.norm(source)).chunk(2, 1)
    heads = [
        (query[:, h] @ key[:, h].T / math.sqrt(2)).softmax(1) @ value[:, h] for h in (slice(2), slice(2, 4))
    ]
    mixed = target + layer.mix(torch.cat(heads, 1))
    assert_close(layer(x["text"], masks["audio"], x["audio"])[0], mixed + layer.feed(mixed))


@pytest.mark.parametrize("item_index", range(4))
def test_mult_applies_future_mask_and_input_scaling(item_index, build_model, items, build_batch):
    model, item = build_model("mult", width=4, heads=2, layers=1), items[item_index]

    def encode(transformer, queries, keys):
        query_count, key_count, scale = queries.shape[1], keys.shape[1], math.sqrt(queries.shape[2])
        hidden = torch.ones(query_count, key_count).triu(1 + abs(key_count - query_count)).bool()
        queries, keys = add_positional_encoding(scale * queries), add_positional_encoding(scale * keys)
        return transformer.norm(transformer.layers[0](queries, ~hidden[None], keys))

    x = {name: (steps @ model.embed[name].weight[:, :, 0].T)[None] for name, steps in item.items()}
    last_states = []
    for target in item:
        crossed = [encode(model.cross[f"{s}_to_{target}"], x[target], x[s]) for s in item if s != target]
        states = torch.cat(crossed, 2)
        last_states.append(encode(model.memory[target], states, states)[0, -1])
    fused = torch.cat(last_states)
    assert_close(
        model(build_batch(items))["prediction"][item_index], model.head(fused + model.residual(fused))
    )


@pytest.mark.parametrize("beta", [0.01, 100.0])
def test_mag_shifts_each_token_by_its_word(beta, build_model, items, build_batch):
    model, item, word_of_token = build_model("mag", beta=beta), items[0], [0, 1, 1, 3]
    tokens = torch.randn(4, 6)
    actual = model.adapt(tokens[None], torch.eye(4)[word_of_token][None], build_batch([item]))[0]
    for z, word, shifted in zip(tokens, word_of_token, actual, strict=True):
        h = sum(
            model.gates[m](torch.cat([z, item[m][word]])).relu() * model.shifts[m](item[m][word])
            for m in ("audio", "video")
        )
        assert_close(shifted, model.norm(z + min(beta * z.norm() / h.norm(), 1) * h), atol=1e-4, rtol=1e-4)


def test_sib_loss(build_model, items, build_batch):
    model = build_model("sib", beta=0.3).train()
    output = model(build_batch(items))
    q = Normal(output["mean"], output["log_variance"].exp().sqrt())
    expected = {
        "prediction": compute_cross_entropy(output["prediction"]),
        "compression": 0.3 * kl_divergence(q, Normal(0, 1)).sum() / 4,
        "retention": sum(compute_cross_entropy(model.decoders[m](output["latent"][m])) for m in range(3)),
    }
    assert_close(model.loss(output, LABELS), expected)


def test_dib_loss(build_model, items, build_batch):
    model = build_model("dib", beta=0.3, pair_weight=0.5, latent=4).train()
    output = model(build_batch(items))
    q = [Normal(m, v.exp().sqrt()) for m, v in zip(output["mean"], output["log_variance"], strict=True)]
    z, information, divergence = output["latent"], 0, 0
    for other in (1, 2):
        divergence += (kl_divergence(q[0], q[other]) + kl_divergence(q[other], q[0])).sum() / 2 / 4
        for i in range(4):
            scores = (z[other] @ z[0][i] / 2).exp()
            information += (scores[i] / scores.mean()).log() / 4
    terms = model.loss(output, LABELS)
    assert_close((terms["information"], terms["divergence"]), (-0.5 * information, 0.5 * 0.3 * divergence))


def test_ithp_loss_and_prediction(build_model, items, build_batch):
    model, item = build_model("ithp", beta=2.0, gamma=6.0, level_weight=0.3), items[0]
    output, state, levels = model(build_batch([item])), item["text"], []
    for encode, detect, other, weight in zip(
        model.encoders, model.detectors, ("audio", "video"), (2, 6), strict=True
    ):
        state, log_variance = encode(state).chunk(2, 1)
        divergence = kl_divergence(Normal(state, log_variance.exp().sqrt()), Normal(0, 1)).mean()
        levels.append(divergence + weight * ((detect(state).sigmoid() - item[other].sigmoid()) ** 2).mean())
    terms = model.loss(output, LABELS[:1])
    assert_close(terms["level_0"] + terms["level_1"], 2 / 8 * (levels[0] + 0.3 * levels[1]))
    assert_close(output["prediction"][0], model.head((item["text"] + model.expand(state)).mean(0)))


@pytest.mark.parametrize("name", COMPARISON_MODELS)
@pytest.mark.parametrize("task", [Task(("a", "b", "c")), Task(limit=3)], ids=["classes", "scores"])
def test_comparison_model_accepts_any_modalities_and_batch_size_one(name, task, widths, items, build_batch):
    model_type, labels = load_model_class(name), LABELS if task.classes else LABELS - 0.5
    for modalities in (c for count in (1, 2, 3) for c in itertools.combinations(widths, count)):
        problem = Problem({m: widths[m] for m in modalities}, task)
        if name == "almt" and len(modalities) == 1:
            with pytest.raises(BenchtoolError, match="at least two modalities"):
                model_type(problem, model_type.options_type())
            continue
        model = start_training(model_type(problem, model_type.options_type()), labels)
        for rows in ([0, 1, 2, 3], [1], [1]):
            model.batch_rows = torch.tensor(rows)
            output = model(build_batch([{m: items[row][m] for m in modalities} for row in rows]))
            sum(model.loss(output, labels[rows]).values()).backward()
        assert all(w.grad is None or w.grad.isfinite().all() for w in model.parameters()), modalities
        model_type(problem, model_type.options_type()).load_state_dict(model.state_dict())


def test_misa_encoder_matches_torch_bidirectional_lstm(build_model, items, build_batch):
    encoder = build_model("misa", audio_width=0).encode["audio"][0]
    steps, finals = items[2]["audio"], []
    for forward_lstm, backward_lstm in zip(encoder.ahead, encoder.back, strict=True):
        lstm = nn.LSTM(steps.shape[1], 5, bidirectional=True)
        lstm.load_state_dict(
            forward_lstm.state_dict() | {f"{k}_reverse": v for k, v in backward_lstm.state_dict().items()}
        )
        states, (final, _) = lstm(steps)
        steps, finals = encoder.norm(states), [*finals, *final]
    longer = {m: torch.randn(7, values.shape[1]) for m, values in items[2].items()}
    assert_close(encoder(build_batch([items[2], longer]).streams["audio"])[0], torch.cat(finals))


def test_misa_loss(build_model, items, build_batch):
    model = build_model("misa", similarity_weight=2.0, difference_weight=300.0, reconstruction_weight=0.5)
    output, pairs = model(build_batch(items)), list(itertools.combinations(range(3), 2))
    embeddings, shared, private = (output[key] for key in ("embeddings", "shared", "private"))

    def compute_cmd(x, y):
        central = (((x - x.mean(0)) ** k - (y - y.mean(0)) ** k).mean(0).norm() for k in range(2, 6))
        return (x.mean(0) - y.mean(0)).norm() + sum(central)

    def compute_difference(x, y):
        return (F.normalize(x - x.mean(0)).T @ F.normalize(y - y.mean(0))).square().mean()

    expected_difference = sum(map(compute_difference, private, shared)) + sum(
        compute_difference(private[i], private[j]) for i, j in pairs
    )
    reconstruction = sum(
        F.mse_loss(model.rebuild[m](shared[m] + private[m]), embeddings[m]) for m in range(3)
    )
    expected = {
        "prediction": compute_cross_entropy(output["prediction"]),
        "similarity": 2 * sum(compute_cmd(shared[i], shared[j]) for i, j in pairs) / 3,
        "difference": 300 * expected_difference,
        "reconstruction": 0.5 * reconstruction / 3,
    }
    assert_close(model.loss(output, LABELS), expected, rtol=1e-4, atol=1e-5)


def test_self_mm_updates_pseudo_labels_from_second_epoch(build_model, items, build_batch):
    labels = torch.tensor([-2.0, 0.5, 1.0, -0.25])
    model, pseudo_labels, previous_states = (
        start_training(build_model("self-mm", Task(limit=3)), labels),
        [labels] * 4,
        None,
    )
    for epoch in (1, 2, 3, 4):
        output = model(build_batch(items))  # Dropout gives different states each time.
        errors = [
            (pseudo_labels[m] - labels).abs().tanh()
            * (output["unimodal"][m - 1, :, 0] - pseudo_labels[m]).abs()
            for m in (1, 2, 3)
        ]
        assert_close(model.loss(output, labels)["unimodal"], sum(errors).mean(), rtol=1e-3, atol=1e-4)
        if epoch > 1:
            relative_distances = []
            for states, previous, values in zip(
                output["states"], previous_states, pseudo_labels, strict=True
            ):
                positive, negative = (
                    (states - previous[side].mean(0)).norm(dim=1) for side in (values >= 0, values < 0)
                )
                relative_distances.append((negative - positive) / positive)
            for m in (1, 2, 3):
                new = (
                    labels * relative_distances[m] / relative_distances[0]
                    + labels
                    + relative_distances[m]
                    - relative_distances[0]
                ) / 2
                pseudo_labels[m] = (epoch - 1) / (epoch + 1) * pseudo_labels[m] + 2 / (epoch + 1) * new.clamp(
                    -2, 2
                )
        previous_states = output["states"]
    assert_close(model.targets[:, :, 0], torch.stack(pseudo_labels), rtol=1e-3, atol=1e-4)
    assert not torch.equal(pseudo_labels[1], labels)


def test_mmim_loss(build_model, items, build_batch):
    model = build_model("mmim", alpha=0.5, beta=0.25, summary_width=8)
    earlier = model(build_batch([{m: 3 * torch.randn_like(x) for m, x in item.items()} for item in items]))
    model.loss(earlier, LABELS)
    output, contrast, information = model(build_batch(items)), 0, 0
    for modality, recover in zip(items[0], model.recover, strict=True):
        scores = F.cosine_similarity(output[modality][:, None], recover(output["fused"])[None], dim=2).exp()
        contrast -= (scores.diag() / scores.sum(1)).log().mean()
    for modality, bound in zip(("audio", "video"), model.bounds, strict=True):
        x, y = output["text"], output[modality]
        information -= ((y - bound.mean(x)) ** 2 / 2 / bound.log_variance(x).exp()).sum() / 4
        for label in (0, 1):
            points = bound.narrow(torch.cat([earlier[modality][label == LABELS], y[label == LABELS]]))
            gaussian = MultivariateNormal(
                points.mean(0), points.T.cov(correction=0) + mmim.JITTER * torch.eye(2)
            )
            information += (gaussian.entropy() - math.log(2 * math.pi * math.e)) / 2
    terms = model.loss(output, LABELS)
    assert_close((terms["contrast"], terms["information"]), (0.5 * contrast, -0.25 * information))


def test_c_mib_has_a_bottleneck_for_each_modality_and_for_their_fusion(build_model, items, build_batch):
    model, batch = build_model("c-mib", beta=0.3), build_batch(items)

    def apply_bottleneck(bottleneck, values):
        mean, scale_logits = bottleneck.encode(values).chunk(2, 1)
        divergence = kl_divergence(Normal(mean, F.softplus(scale_logits - 5)), Normal(0, 1)).mean()
        return mean, compute_cross_entropy(bottleneck.decode(mean)) + 0.3 * divergence

    latents, losses = zip(
        *(
            apply_bottleneck(model.bottlenecks[m], model.summarise[m](steps))
            for m, steps in batch.streams.items()
        ),
        strict=True,
    )
    joint, joint_loss = apply_bottleneck(model.joint, model.fuse(torch.cat(latents, 1)))
    expected = sum(losses) + joint_loss + compute_cross_entropy(model.joint.decode(joint))
    assert_close(sum(model.loss(model(batch), LABELS).values()), expected)


def test_almt_matches_reference_that_updates_every_token(build_model, items, build_batch):
    model, item = build_model("almt", width=4, heads=1, tokens=2, depth=2), items[2]

    def attend(layer, values, source=None):
        return layer(
            values, torch.ones((values if source is None else source).shape[:2], dtype=torch.bool), source
        )

    text, *others = (
        attend(
            embedding.layer,
            torch.cat([embedding.tokens, add_positional_encoding(embedding.embed(item[m][None]))], 1),
        )[:, :2]
        for m, embedding in model.embed.items()
    )
    hyper, scales = model.hyper, [text, attend(model.deepen[0], text)]
    for layer, scale in zip(model.gather, scales, strict=True):
        pairs = [project(other).chunk(2, 2) for project, other in zip(layer.key_values, others, strict=True)]
        attended = sum((layer.query(scale) @ key.mT / 2).softmax(2) @ value for key, value in pairs)
        hyper = layer.norm(hyper) + layer.mix(attended)
    target = scales[-1]
    for layer in model.fusion:
        target = attend(layer, target, hyper)
    assert_close(model(build_batch(items))["prediction"][2], model.head(target[0].mean(0)))


def test_tbje_matches_reference_with_text_guidance_and_glimpses(build_model, items, build_batch):
    model, item = build_model("tbje", width=4, heads=2, glimpses=3), items[2]
    states = [embed(steps) for embed, steps in zip(model.embed, item.values(), strict=True)]
    for blocks in (model.blocks[:3], model.blocks[3:]):
        guide = states[0][None]
        changes = [blocks[0].layer(guide)[0], *(blocks[m].layer(states[m][None], guide)[0] for m in (1, 2))]
        for m, block in enumerate(blocks):
            x = states[m] + changes[m]
            glimpses = [(weights.softmax(0)[:, None] * x).sum(0) for weights in block.glimpses.score(x).T]
            glimpsed = (
                glimpses[0] if block.is_last else x + torch.stack([glimpses[k % 3] for k in range(len(x))])
            )
            states[m] = block.finish(glimpsed)
    assert_close(model(build_batch(items))["prediction"][2], model.head(sum(states)))


def test_each_modality_is_gated_by_its_pairs(build_model, items, build_batch):
    model, gated = build_model("gated", width=6), []
    embeddings = {m: model.embed[m](steps.mean(0)) for m, steps in items[2].items()}
    for m in embeddings:
        attention = sum(
            model.pair(torch.cat([embeddings[m], embeddings[other]])).softmax(0)
            for other in embeddings
            if other != m
        )
        gated.append(6 * embeddings[m] * model.gate(attention).softmax(0))
    assert_close(model(build_batch(items))["prediction"][2], model.head(torch.cat(gated)))
