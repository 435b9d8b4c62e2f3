"""Measure the coverage and the length of short lists on the seedlings.

python benchmarks/short_list_coverage.py DATA
"""

import logging
import sys
from pathlib import Path

import tepal

if __name__ == "__main__":
    logging.getLogger("tepal").setLevel(logging.ERROR)
    model = tepal.train(source := Path(sys.argv[1], "seedlings"), quality="fast")
    for target in 0.8, 0.9, 0.95, 0.99:
        lists = tepal.evaluate(model, source, coverage=target).short_lists
        print(f"Coverage {target:.0%}: {lists.covered:.1%}, with {lists.mean_length:.2f} species")
