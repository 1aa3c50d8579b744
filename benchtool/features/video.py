"""An image network's output for the frames within each step: ResNet, ViT, DINOv2, or CLIP's vision tower."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from benchtool import pretrained
from benchtool.errors import BenchtoolError
from benchtool.features.encoder import Encoder, Item
from benchtool.features.versions import LATEST_VERSIONS

IMAGENET_STATISTICS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
FRAME_BATCH_SIZE = 16
_UNPOOLED_TYPES = ("vit", "deit")
"""Model types whose checkpoints have no trained pooler. Their summary is the class token."""


class FrameEncoder(Encoder):
    batch_size = 4

    def __init__(
        self, encoder: str, side: int = 224, frames: int = 1, version: int = LATEST_VERSIONS["video"]
    ) -> None:
        self.name, self.side, self.frames, self.version = encoder, side, frames, version

    def load(self, device: torch.device, dtype: torch.dtype) -> None:
        model_type = pretrained.load_pretrained("AutoConfig", self.name).model_type
        if model_type == "vit_mae" and self.version == 1:
            raise BenchtoolError(
                f"The run's video features are version 1, in which {self.name} masked patches at random, "
                "so they cannot be reproduced. Train the run again with benchtool evaluate."
            )
        unused_modules = ("pooler",) if model_type in _UNPOOLED_TYPES else ()
        options = {"mask_ratio": 0.0} if model_type == "vit_mae" else {}
        network = pretrained.load_pretrained("AutoModel", self.name, unused_modules, **options)
        network.eval().requires_grad_(False)
        network = getattr(network, "vision_model", network)
        self.device, self.dtype, statistics = device, dtype, IMAGENET_STATISTICS
        if "pixel_values" not in inspect.signature(network.forward).parameters:
            raise BenchtoolError(
                f"{self.name} is not an image model. Use a ResNet, ViT, DINOv2 or CLIP model."
            )
        if model_type == "resnet" and dtype == torch.float32:  # In 16 bits it would change stored features.
            _fuse_resnet_layers(network)
        self.network = _create_pooler(network.to(device, dtype))
        if model_type == "resnet":
            network.to(memory_format=torch.channels_last)
        else:
            preprocessor_config = pretrained.read_model_config(self.name, "preprocessor_config.json")
            statistics = (
                preprocessor_config.get("image_mean", IMAGENET_STATISTICS[0]),
                preprocessor_config.get("image_std", IMAGENET_STATISTICS[1]),
            )
        self.mean, self.std = (255 * torch.tensor(values, device=device) for values in statistics)

    def encode_many(self, items: Sequence[Item]) -> list[np.ndarray]:
        clips = [item.frames(self.side, self.frames) for item in items]
        pooled = np.split(
            self.encode_frames(np.concatenate(clips)),
            np.cumsum([len(clip) for clip in clips[:-1]], dtype=int),
        )
        return [rows.reshape(-1, self.frames, rows.shape[1]).mean(1).astype(np.float16) for rows in pooled]

    @torch.inference_mode()
    def encode_frames(self, frames: np.ndarray) -> np.ndarray:
        """From uint8 (frames, side, side, 3) to float32 (frames, width)."""
        pooled = []
        for chunk in torch.from_numpy(frames).split(FRAME_BATCH_SIZE):
            pixels = ((chunk.to(self.device) - self.mean) / self.std).to(self.dtype).permute(0, 3, 1, 2)
            pooled.append(self.network(pixels))
        return torch.cat(pooled).float().cpu().numpy()


def _fuse_resnet_layers(network: nn.Module) -> None:
    """Fold each batch norm into its convolution, and apply each ReLU in place."""
    for module in list(network.modules()):
        if isinstance(norm := getattr(module, "normalization", None), nn.BatchNorm2d):
            module.convolution = fuse_conv_bn_eval(cast(nn.Conv2d, module.convolution), norm)
            module.normalization = nn.Identity()
        elif isinstance(module, nn.ReLU):
            module.inplace = True


def _create_pooler(network: Any) -> Callable[[Tensor], Tensor]:
    """The network's pooled output, or else its class token."""
    is_resizable = "interpolate_pos_encoding" in inspect.signature(network.forward).parameters
    has_pooler = network.config.model_type not in _UNPOOLED_TYPES

    def pool_pixels(pixels: Tensor) -> Tensor:
        options: dict[str, Any] = {}
        if is_resizable and pixels.shape[-1] != network.config.image_size:
            options["interpolate_pos_encoding"] = True
        if network.config.model_type == "vit_mae":  # It sorts patches by `noise`, which is random by default.
            patch_count = (pixels.shape[-1] // network.config.patch_size) ** 2
            options["noise"] = torch.arange(patch_count, device=pixels.device).expand(len(pixels), -1)
        output = network(pixel_values=pixels, **options)
        pooled = output.get("pooler_output") if has_pooler else None
        return output.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)

    return pool_pixels
