"""The HTML report of an evaluation, which opens offline."""
