"""The compiled CPU kernels and their gradients, against torch's operators."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from benchtool.datasets.corpus import SARCASM
from benchtool.models import layers
from benchtool.models.base import Problem
from benchtool.models.mmci import MMCI, Options


def compute_gradients(output, inputs):
    weights = torch.arange(output.numel(), dtype=output.dtype).sin().view(output.shape)
    return [x.float() for x in (output, *torch.autograd.grad(output, inputs, weights))]


@pytest.mark.parametrize("names", [("text", "audio", "video"), ("text",)])
@pytest.mark.parametrize("ablation", [{}, {"intra_relations": False}, {"inter_edges": False}])
def test_graph_kernel_matches_operators(names, ablation, widths, items, build_batch):
    layer = MMCI(Problem({name: widths[name] for name in names}, SARCASM), Options(19, **ablation)).attention
    batch = build_batch([{name: item[name] for name in names} for item in items])
    nodes = [torch.randn(steps.mask.numel(), 19, requires_grad=True) for steps in batch.streams.values()]
    output = layer(nodes, batch.edges, len(batch))
    assert output.grad_fn.name() == "SumNodeStatesBackward"
    node_states = layer._compute_node_states(nodes, batch.edges).split([len(h) for h in nodes])
    expected = sum(states.view(len(batch), -1, 2, 19).sum(1) for states in node_states)
    inputs = [*nodes, *layer.parameters()]
    assert_close(compute_gradients(output, inputs), compute_gradients(expected, inputs), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("dropout", [0, 0.4])
@pytest.mark.parametrize("mask_shape", [(3, 1, 5), (3, 4, 5)])
@pytest.mark.parametrize(("head_count", "head_width"), [(1, 3), (6, 8)])
def test_attention_kernel_matches_definition(dropout, mask_shape, head_count, head_width):
    torch.manual_seed(0)
    inputs = [torch.randn(3, length, head_count * head_width, requires_grad=True) for length in (4, 5, 5)]
    mask = (torch.rand(mask_shape) < 0.5) | (torch.arange(5) == 2)
    torch.manual_seed(1)
    output = layers.compute_attention(*inputs, mask, head_count, dropout)
    assert output.grad_fn.name() == "AttendBackward"
    torch.manual_seed(1)
    factors = layers.sample_dropout_mask((5, 4, 3, head_count), dropout).permute(2, 3, 1, 0)
    query, key, value = (x.unflatten(2, (head_count, -1)).transpose(1, 2) for x in inputs)
    scores = (query @ key.mT / head_width**0.5).masked_fill(~mask.unsqueeze(1), -torch.inf)
    expected = (scores.softmax(3) * factors @ value).transpose(1, 2).flatten(2)
    assert_close(compute_gradients(output, inputs), compute_gradients(expected, inputs))


@pytest.mark.parametrize("has_cross_attention", [False, True])
def test_post_norm_layer_matches_torch_layer(has_cross_attention):
    layer = layers.build_post_norm_layer(8, 2, 16, 0.0, has_cross_attention)
    reference = type(layer)(8, 2, 16, 0.0, batch_first=True)
    reference.load_state_dict(copy.deepcopy(layer.state_dict()))
    values, is_padding = torch.randn(2, 3, 8), torch.tensor([[False] * 3, [False, True, True]])
    if has_cross_attention:
        masks = {"tgt_key_padding_mask": is_padding, "memory_key_padding_mask": is_padding.flip(0)}
        arguments = values, torch.randn(2, 3, 8)
    else:
        arguments, masks = (values,), {"src_key_padding_mask": is_padding}
    assert isinstance(reference, nn.TransformerDecoderLayer) == has_cross_attention
    assert_close(layer(*arguments, **masks), reference(*arguments, **masks))


@pytest.mark.parametrize("probability", [0.1, 0.5, 0.99])
def test_dropout_has_expected_rate_and_mean(probability):
    torch.manual_seed(0)
    dropout, values = layers.Dropout(probability), torch.ones(100_001, 4, requires_grad=True)
    output = dropout(values).detach()
    assert_close((output == 0).float().mean(0), torch.full((4,), probability), atol=0.006, rtol=0)
    assert float(output.max()) == pytest.approx(1 / (1 - probability), rel=0.002)
    assert not torch.equal(dropout(values), output)
    assert dropout.eval()(values) is values
