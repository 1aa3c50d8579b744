"""Whisper as a recogniser that is independent of the aligner, with a cache by audio content."""

import hashlib
import json
import math
from functools import cached_property
from itertools import batched

import torch

from benchtool import pretrained
from benchtool.media.decode import SAMPLE_RATE

PADDING_SECONDS, MIN_WINDOW_SECONDS, MAX_WINDOW_SECONDS = 2, 8, 30
"""The encoder's window is the clip and its padding, which costs a quarter of Whisper's 30 s window."""
BATCH_SIZE = 16
TOKENS_PER_SECOND = 5
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]


class Recognizer:
    def __init__(self, name, cache_path):
        self.name, self.cache_path = name, cache_path
        lines = cache_path.read_text().splitlines() if cache_path.is_file() else []
        self.texts = dict(map(json.loads, lines))

    @cached_property
    def processor(self):
        return pretrained.load_pretrained("WhisperProcessor", self.name)

    @cached_property
    def model(self):
        return pretrained.load_pretrained("WhisperForConditionalGeneration", self.name).eval()

    def transcribe_clips(self, clips):
        """The text of each waveform in `clips`."""
        keys = [hashlib.sha1(self.name.encode() + audio.tobytes()).hexdigest() for audio in clips]
        pending_by_window = {}
        for key, audio in dict(zip(keys, clips, strict=True)).items():
            if key not in self.texts:
                seconds = max(MIN_WINDOW_SECONDS, math.ceil(len(audio) / SAMPLE_RATE) + PADDING_SECONDS)
                pending_by_window.setdefault(min(seconds, MAX_WINDOW_SECONDS), []).append((key, audio))
        for window_seconds, pending in pending_by_window.items():
            for batch in batched(sorted(pending, key=lambda pair: len(pair[1])), BATCH_SIZE, strict=False):
                batch_keys, batch_clips = zip(*batch, strict=True)
                texts = dict(
                    zip(batch_keys, self._transcribe_batch(batch_clips, window_seconds), strict=True)
                )
                self.texts |= texts
                with self.cache_path.open("a") as file:
                    file.writelines(json.dumps(pair) + "\n" for pair in texts.items())
        return [self.texts[key] for key in keys]

    @torch.inference_mode()
    def _transcribe_batch(self, clips, window_seconds):
        features = self.processor.feature_extractor(
            list(clips),
            sampling_rate=SAMPLE_RATE,
            max_length=window_seconds * SAMPLE_RATE,
            return_tensors="pt",
        ).input_features
        # The encoder's own forward() accepts only 30 s.
        encoder, tokenizer = self.model.model.encoder, self.processor.tokenizer
        states = encoder.conv2(torch.nn.functional.gelu(encoder.conv1(features)))
        states = torch.nn.functional.gelu(states).transpose(1, 2)
        states = states + encoder.embed_positions.weight[: states.shape[1]]
        for layer in encoder.layers:
            states = layer(states, None)
        encoder_outputs = (encoder.layer_norm(states),)

        tokens = torch.tensor([tokenizer.convert_tokens_to_ids(PROMPT)] * len(clips))
        new_tokens, cache, is_finished = tokens, None, torch.zeros(len(clips), dtype=torch.bool)
        for _ in range(8 + round(TOKENS_PER_SECOND * max(map(len, clips)) / SAMPLE_RATE)):
            output = self.model(encoder_outputs=encoder_outputs, decoder_input_ids=new_tokens, cache=cache)
            logits, cache = output.logits[:, -1], output.cache
            logits[:, self.model.generation_config.suppress_tokens] = -math.inf
            new_tokens = logits.argmax(dim=1).masked_fill(is_finished, tokenizer.eos_token_id)[:, None]
            tokens = torch.cat([tokens, new_tokens], dim=1)
            if (is_finished := new_tokens[:, 0] == tokenizer.eos_token_id).all():
                break
        return [text.strip() for text in tokenizer.batch_decode(tokens, skip_special_tokens=True)]
