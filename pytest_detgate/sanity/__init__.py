"""Checks that a model's output can be trusted."""
