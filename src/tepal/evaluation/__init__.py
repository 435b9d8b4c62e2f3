"""Evaluate a model, compare training settings, and audit a collection."""
