import copy

import pytest
import torch
from torch import nn

from benchtool.training import optimizer as optimizer_module
from benchtool.training.optimizer import AdamW, build_parameter_groups, compute_rate_factor


def test_weight_decay_skips_biases_and_norms():
    module = nn.ModuleDict({"linear": nn.Linear(2, 2), "norm": nn.LayerNorm(2), "lstm": nn.LSTM(2, 2)})
    module.head_bias = nn.Parameter(torch.ones(2, 2))
    optimizer = torch.optim.AdamW(build_parameter_groups(module, learning_rate=0.1, weight_decay=0.5))
    for parameter in module.parameters():
        nn.init.ones_(parameter)
        parameter.grad = torch.zeros_like(parameter)
    optimizer.step()
    decayed = {name for name, parameter in module.named_parameters() if (parameter < 1).any()}
    assert decayed == {"linear.weight", "lstm.weight_ih_l0", "lstm.weight_hh_l0"}


def test_learning_rate_warms_up_and_decays_linearly():
    rates = [compute_rate_factor(step, step_count=6, warmup=0.34) for step in range(6)]
    assert rates == pytest.approx([1 / 3, 2 / 3, 1, 0.75, 0.5, 0.25])


@pytest.mark.parametrize("clip_norm", [0, 0.1, 1e3])
@pytest.mark.parametrize("max_flattened_size", [0, 15, 1000])
def test_steps_match_torch_adamw(clip_norm, max_flattened_size, monkeypatch):
    monkeypatch.setattr(optimizer_module, "MAX_FLATTENED_SIZE", max_flattened_size)
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(5, 7), nn.LayerNorm(7), nn.Linear(7, 2))
    module.unused = nn.Parameter(torch.ones(2, 2))
    reference = copy.deepcopy(module)
    optimizer = AdamW(build_parameter_groups(module, 0.1, 0.5), clip_norm)
    reference_optimizer = torch.optim.AdamW(build_parameter_groups(reference, 0.05, 0.5))
    for inputs in torch.randn(4, 3, 5):
        for network in (module, reference):
            network(inputs).square().sum().backward()
        optimizer.step(rate_factor=0.5)
        optimizer.clear_gradients()
        nn.utils.clip_grad_norm_(reference.parameters(), clip_norm or torch.inf)
        reference_optimizer.step()
        reference_optimizer.zero_grad()
        for network in (module, reference):  # A model may replace a parameter's data between steps.
            network[2].weight.data = network[2].weight.data.clamp(-0.2, 0.2)
    torch.testing.assert_close(module.state_dict(), reference.state_dict())
