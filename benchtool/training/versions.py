"""Integer versions of training behaviour. Raising one supersedes the stored runs that depend on it.

tests/golden fails when an output changes without a new version. Each model's own version is in `models`.
"""

FIT_VERSION = 1
"""Standardization, batching, ridge, cue statistics, label decoding, inference and the baselines.

It also covers the validation loss and the refit of `CLOSED_FORM_MODELS`. Every trained run depends on it.
"""
PCA_VERSION = 2
"""The components, their noise and their gains. Only runs with an `input_width` depend on it."""
LOOP_VERSION = 4
"""The gradient loop: the optimizer, the schedule, input noise, weight averaging and epoch selection."""
OBJECTIVES_VERSION = 2
"""The built-in training objectives."""
