"""The HTTP API, which is compatible with Pl@ntNet's."""
