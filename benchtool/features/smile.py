"""openSMILE's 25 eGeMAPS descriptors, every 10 ms."""

import tempfile
from pathlib import Path

import numpy as np
import opensmile
from opensmile.core.lib import OpenSMILE

from benchtool.errors import BenchtoolError
from benchtool.features.smile_config import extract_components
from benchtool.media.decode import SAMPLE_RATE

# opensmile.Smile takes each frame through a Python callback, so that its threads contend for the GIL. With
# a file sink, the same configuration runs a whole clip without it.
_CONFIG_TEMPLATE = r"""[componentInstances:cComponentManager]
instance[dataMemory].type = cDataMemory
printLevelStats = 0
\{{\cm[source{{?}}:source]}}
{components}
[componentInstances:cComponentManager]
instance[frames].type = cHtkSink
[frames:cHtkSink]
reader.dmLevel = lld
filename = {output_path}
"""


class SmileExtractor:
    def __init__(self) -> None:
        if not (opensmile.__file__ + tempfile.gettempdir()).isascii():
            raise BenchtoolError(
                "openSMILE cannot open paths that are not ASCII. Install it, and set TMPDIR, in other "
                f"directories than {Path(opensmile.__file__).parent} and {tempfile.gettempdir()}, "
                "or use --set opensmile=false."
            )
        wrapper = opensmile.Smile(opensmile.FeatureSet.eGeMAPSv02, opensmile.FeatureLevel.LowLevelDescriptors)
        shared_directory = Path(wrapper.default_config_root, "shared")
        self.names: list[str] = wrapper.feature_names
        # More than half of eGeMAPS's components serve only its functionals.
        self._components = extract_components(Path(wrapper.config_path), "lld")
        self._options = {
            "source": shared_directory / "standard_external_wave_input.conf.inc",
            "bufferModeRbConf": shared_directory / "BufferModeRb.conf.inc",
            "bufferModeRbLagConf": shared_directory / "BufferModeRbLag.conf.inc",
            "sampleRate": SAMPLE_RATE,
            "nBits": 16,
        }

    def __call__(self, waveform: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values (frames, 25), and the time of each frame's centre."""
        pcm = (waveform * 2**15).clip(-(2**15), 2**15 - 1).astype("<i2")
        with tempfile.TemporaryDirectory() as temporary_directory:
            config_path = Path(temporary_directory, "descriptors.conf")
            output_path = Path(temporary_directory, "frames.htk")
            config_path.write_text(
                _CONFIG_TEMPLATE.format(components=self._components, output_path=output_path)
            )
            smile = OpenSMILE()
            smile.initialize(str(config_path), self._options)
            smile.external_audio_source_write_data("extsource", pcm.tobytes())
            smile.external_audio_source_set_eoi("extsource")
            smile.run()
            smile.free()
            content = output_path.read_bytes()
        # HTK's header is 12 bytes, of which the first four count the frames. The last window is 60 ms long.
        frame_count = int.from_bytes(content[:4], "big")
        if (
            len(content) != 12 + 4 * frame_count * len(self.names)
            or frame_count < len(waveform) / SAMPLE_RATE * 100 - 10
        ):
            raise OSError(
                f"openSMILE could not write its frames in {tempfile.gettempdir()}, which may be full"
            )
        values = np.frombuffer(content, ">f4", offset=12).reshape(frame_count, -1)
        return np.nan_to_num(values.astype(np.float64)), (np.arange(frame_count) + 1) / 100
