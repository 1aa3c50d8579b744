"""Counterfactual tests: edit a model's real input, and measure how its answers change."""
