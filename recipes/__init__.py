"""Presets and recipes, as TOML files."""
