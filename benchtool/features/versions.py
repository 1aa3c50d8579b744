"""Integer versions of the built-in encoders' behaviour. Stored schemas and runs record them.

When a change alters an encoder's output, raise its version here and add the new output to
tests/golden/test_encoders.py. The encoder's `version` argument must then reproduce or refuse each earlier
version, since `predict` requests the one that a run was trained on.
"""

from collections.abc import Mapping
from typing import Any

from benchtool import pretrained

LATEST_VERSIONS = {
    "text": 1,
    "syntax": 1,
    "audio": 2,
    "speech": 2,
    "speech_frames": 1,
    "video": 2,
    "waveform": 1,
}
"""audio 2 excludes zeros from `nz` descriptors. speech 2 omits the final LayerNorm and adapter on a middle
layer. video 2 disables ViT-MAE's random masking."""


def find_current_version(stream: str, config: Mapping[str, Any]) -> int:
    """The last version that changed the output for `config`. Unaffected stored features thus stay valid."""
    is_affected = True
    if stream == "audio":
        is_affected = "openSMILE" in config["encoder"]
    elif stream in ("speech", "video"):
        model = pretrained.read_model_config(config["encoder"], "config.json")
        is_affected = model.get("model_type") in ("vit_mae", "wav2vec2-conformer") or any(
            model.get(key) for key in ("do_stable_layer_norm", "add_adapter")
        )
    return LATEST_VERSIONS[stream] if is_affected else 1


def get_recorded_version(schema: Mapping[str, Any]) -> int:
    """A schema without a version predates versions, and is version 1."""
    return schema.get("version", 1)


def is_same_schema(stored: Mapping[str, Any], requested: Mapping[str, Any]) -> bool:
    """Whether arrays with the `stored` schema satisfy `requested`.

    Before versions, a built-in encoder's schema held a digest of its source, `code`, which is ignored.
    """
    if "version" in requested and "code" in stored:
        stored = {key: value for key, value in stored.items() if key != "code"} | {"version": 1}
    return stored == requested
