"""The version of the code that turns cached replies into predictions."""

PREDICTOR_VERSION = 1
"""Raising it supersedes predictors' runs. Their replies stay cached, so evaluating again sends no request."""
