"""A trained model: prediction, the file format and its migrations."""
