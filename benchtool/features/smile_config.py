"""Dead-component elimination for an openSMILE configuration.

openSMILE runs every component of a configuration, whether or not a sink reads its output.
"""

import re
from pathlib import Path

_INCLUDE = re.compile(r"\\\{([^\\{}]+)\}")
"""An include with a literal path. Those with a command-line option are left for openSMILE to resolve."""
_COMMENT = re.compile(r"/\*.*?\*/|^\s*(?:;|//)[^\n]*", re.DOTALL | re.MULTILINE)
_SECTION = re.compile(r"^\[(\w+):(\w+)\].*?(?=^\[|\Z)", re.DOTALL | re.MULTILINE)
_INPUT_LEVELS = re.compile(r"reader\d*\.dmLevel\s*=\s*([\w;]+)")
_OUTPUT_LEVEL = re.compile(r"writer\.dmLevel\s*=\s*(\w+)")


def extract_components(config_path: Path, level: str) -> str:
    """A configuration with only the components that the data `level` depends on, in their original order."""
    writers = {
        match[1]: section
        for section in _SECTION.finditer(_read_with_includes(config_path))
        if (match := _OUTPUT_LEVEL.search(section[0]))
    }
    required_levels, pending_levels = set(), [level]
    while pending_levels:
        if (level := pending_levels.pop()) in writers and level not in required_levels:
            required_levels.add(level)
            for input_levels in _INPUT_LEVELS.findall(writers[level][0]):
                pending_levels += input_levels.split(";")
    return "".join(
        f"[componentInstances:cComponentManager]\ninstance[{section[1]}].type = {section[2]}\n{section[0]}\n"
        for output_level, section in writers.items()
        if output_level in required_levels
    )


def _read_with_includes(path: Path) -> str:
    text = _COMMENT.sub("", path.read_text(encoding="latin-1"))
    return _INCLUDE.sub(lambda match: _read_with_includes(path.parent / match[1]), text)
