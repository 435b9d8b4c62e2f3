"""Build a model from labelled photos, and extend it with more."""
