"""The `laptop` preset without its speech encoder, which most tests do not concern."""

from benchtool.settings import RECIPE_DIRECTORY, SPEECH_SETTINGS, read_toml

_LAPTOP_PRESET_PATH = RECIPE_DIRECTORY / "presets" / "laptop.toml"


def disable_preset_speech_encoder(monkeypatch):
    """An explicit `speech_encoder` setting still applies."""

    def read_without_speech_settings(path):
        ignored_keys = SPEECH_SETTINGS if path == _LAPTOP_PRESET_PATH else ()
        return {key: value for key, value in read_toml(path).items() if key not in ignored_keys}

    monkeypatch.setattr("benchtool.settings.read_toml", read_without_speech_settings)


def restore_preset_speech_encoder(monkeypatch):
    monkeypatch.setattr("benchtool.settings.read_toml", read_toml)
