"""A network with its scaling and tokenizer: everything that inference needs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from benchtool import pretrained
from benchtool.components import Component
from benchtool.datasets.corpus import Task
from benchtool.devices import disable_tf32
from benchtool.errors import BenchtoolError
from benchtool.features.text import Tokenizer
from benchtool.settings import Settings
from benchtool.training.batching import Batcher, split_by_padding
from benchtool.training.examples import Examples
from benchtool.training.network import Network
from benchtool.training.scaling import Scaling

INFERENCE_BATCH_SIZE = 64
MAX_STATE_CACHE_BYTES = 2**30


@dataclass(frozen=True)
class TrainedModel:
    network: Network
    scaling: Scaling
    categories: list[str]
    """The categories of the shortcut columns that occur in the training part."""
    tokenizer: Tokenizer | None

    @classmethod
    def create(
        cls,
        model: Component,
        options: Mapping[str, Any],
        settings: Settings,
        task: Task,
        modalities: Sequence[str],
        scaling: Scaling,
        categories: list[str],
        device: str,
    ) -> Self:
        fine_tunes_text = settings.fine_tune and "text" in modalities
        scalers = {name: scaling.streams[name] for name in modalities if name in scaling.streams}
        network = Network(model, options, settings, task, scalers, fine_tunes_text, len(categories))
        tokenizer = Tokenizer(settings.text_encoder) if fine_tunes_text else None
        return cls(network.to(pretrained.choose_device(device)), scaling, categories, tokenizer)

    def get_state(self) -> dict[str, Tensor]:
        """The tensors to store: the trained weights and the scaling."""
        arrays = self.scaling.to_arrays()
        return self.network.copy_trained_weights() | {
            name: torch.from_numpy(array).contiguous() for name, array in arrays.items()
        }

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        weights = {name: value for name, value in state.items() if not name.startswith("scalers.")}
        missing_keys, unexpected_keys = self.network.load_state_dict(weights, strict=False)
        if mismatched_keys := [
            *unexpected_keys,
            *(name for name in missing_keys if not name.startswith("encoder.")),
        ]:
            raise BenchtoolError(
                f"The stored weights do not fit the model: mismatched key {mismatched_keys[0]}."
            )

    def create_batcher(self, examples: Examples) -> Batcher:
        return Batcher(
            examples,
            self.network.settings,
            self.scaling,
            self.network.model.needs_edges,
            self.categories,
            self.tokenizer,
        )

    @torch.no_grad()
    def infer(
        self,
        batcher: Batcher,
        ids: Sequence[str],
        substitute_ids: Mapping[str, Sequence[str]] | None = None,
        full_precision: bool = True,
    ) -> dict[str, np.ndarray]:
        """Each item's 'prediction' (logits or a score), and the outputs in `Model.probed_outputs`.

        Nothing is sampled, so an item's result does not depend on the rest of its batch. `full_precision`
        selects float32 over the precision of training. `substitute_ids` is described in `Batcher`.
        """
        network, substitute_ids = self.network.eval(), substitute_ids or {}
        # The memory that a waveform model needs is unknown, so `batch_size` limits it here too.
        batch_size = (
            network.settings.batch_size if "waveform" in batcher.examples.streams else INFERENCE_BATCH_SIZE
        )
        batches, batch_outputs = split_by_padding(batcher.get_lengths(ids), batch_size), defaultdict(list)
        for rows in batches:
            batch_substitutes = {
                modality: [source_ids[row] for row in rows] for modality, source_ids in substitute_ids.items()
            }
            with disable_tf32() if full_precision else network.autocast():
                output = network(batcher([ids[row] for row in rows], batch_substitutes).to(network.device))
            for key in ("prediction", *network.model.probed_outputs.values()):
                batch_outputs[key].append(output[key].float())
        order = np.concatenate(batches).argsort()
        outputs = {key: torch.cat(tensors).cpu().numpy()[order] for key, tensors in batch_outputs.items()}
        return outputs | {"prediction": self.scaling.unstandardize_outputs(outputs["prediction"])}

    @torch.no_grad()
    @disable_tf32()
    def cache_encoder_states(self, batcher: Batcher, ids: Sequence[str]) -> None:
        """Cache each fine-tuned encoder's output for `ids` in `batcher`, up to `MAX_STATE_CACHE_BYTES`."""
        network, widths = self.network.eval(), self.network.model.problem.widths
        # An adapted encoder also reads the other modalities, so its output cannot be cached by id.
        text_encoder = None if network.has_adapter else network.encoder
        if not (text_encoder or network.speech_encoder):
            return
        if 4 * max(widths.values()) * batcher.examples.get_lengths(ids).sum() > MAX_STATE_CACHE_BYTES:
            return
        for rows in split_by_padding(batcher.get_lengths(ids), INFERENCE_BATCH_SIZE):
            batch_ids = [ids[row] for row in rows]
            inputs, encoded = batcher(batch_ids).to(network.device), {}
            if text_encoder and inputs.tokens:
                encoded["text"] = inputs.batch.streams["text"]._replace(values=text_encoder(inputs.tokens))
            if network.speech_encoder and inputs.speech:
                encoded["audio"] = inputs.speech.encode_steps(
                    network.speech_encoder, inputs.batch.streams["audio"]
                )
            for modality, steps in encoded.items():
                arrays = (
                    values[mask].numpy()
                    for values, mask in zip(steps.values.cpu(), steps.mask.cpu(), strict=True)
                )
                batcher.encoder_states.setdefault(modality, {}).update(zip(batch_ids, arrays, strict=True))
