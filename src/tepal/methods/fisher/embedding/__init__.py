"""Polynomial embedding: a supervised projection of descriptors to latent descriptors."""
