"""Predictors: models that are called and not trained."""
