"""The speech-only baseline against its definition."""

import torch

from benchtool.datasets.corpus import SARCASM
from benchtool.models.base import Problem
from benchtool.models.speech_only import SpeechOnly


def test_prediction_is_an_mlp_of_attention_pooled_audio(widths, items, build_batch):
    torch.manual_seed(0)
    model = SpeechOnly(Problem(widths, SARCASM), SpeechOnly.options_type()).eval()
    torch.nn.init.normal_(model.query)
    expected = [model.head((item["audio"] @ model.query).softmax(0) @ item["audio"]) for item in items]
    torch.testing.assert_close(model(build_batch(items))["prediction"], torch.stack(expected))
