"""Classification heads on feature vectors, and their cross-validation."""
