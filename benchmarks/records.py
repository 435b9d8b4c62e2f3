"""Select, group and write photo records."""

import csv
from collections import defaultdict

from tepal.datasets.records import PhotoRecord
from tepal.datasets.source import read_source


def select_split(records, split):
    return [record for record in records if record.split == split]


def read_split(source, split):
    return select_split(read_source(source), split)


def group_records(records, field):
    """Return a list of records for each value of `field`, in order of first occurrence."""
    groups = defaultdict(list)
    for record in records:
        groups[getattr(record, field)].append(record)
    return list(groups.values())


def write_csv(path, rows, header=("path", "species", "split")):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def write_records(path, records):
    """Write every field of `records`, with absolute photo paths, and return `path`."""
    rows = (record._replace(path=record.path.resolve()) for record in records)
    return write_csv(path, rows, PhotoRecord._fields)
