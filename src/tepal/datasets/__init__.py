"""Labelled photos: readers, taxonomy, grouping by individual plant, splits and downloads."""
