"""Measure how well the subclasses of merged flower classes match the true flowers.

python benchmarks/subclass_recovery.py DATA
"""

import csv
import logging
import sys
from pathlib import Path

from sklearn.metrics import normalized_mutual_info_score

import tepal

if __name__ == "__main__":
    logging.getLogger("tepal").setLevel(logging.ERROR)
    model = tepal.train(source := Path(sys.argv[1], "flowers102/mixed.csv"), quality="fast")
    with source.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    for split in "train", "test":
        split_rows = [row for row in rows if row["split"] == split]
        results = model.identify([source.parent / row["path"] for row in split_rows], why=True)
        subclasses = [f"{result.candidates[0].species} {result.why[0].look}" for result in results]
        score = normalized_mutual_info_score([row["look"] for row in split_rows], subclasses)
        print(f"NMI of {len(set(subclasses))} looks, {split} photos: {score:.3f}")
