"""Gaussian mixtures, and the Fisher vectors of descriptors under them."""
