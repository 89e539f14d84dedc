"""Times logreg_jax and its baselines, and prints Markdown tables."""

import argparse
import os
import platform
import warnings
from importlib.metadata import version
from pathlib import Path

from benchmarks.measurements import TABLES


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES), help="default: all")
    parser.add_argument("--data", type=Path, help="a directory of .npz files, in place of bundled and generated data")
    parser.add_argument("--l1-ratios", nargs="+", type=float, default=[0.0, 1.0], help="for the files in --data")
    parser.add_argument("--Cs", type=int, default=50)
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--limit", type=float, default=5, help="seconds before a baseline times out on one fold")
    options = parser.parse_args()
    if options.data and not any(options.data.glob("*.npz")):
        parser.error(f"{options.data} holds no .npz files")
    warnings.simplefilter("ignore")  # Baselines warn at loose tolerances. Their accuracy is checked by the objective.
    packages = ", ".join(f"{name} {version(name)}" for name in ("jax", "optax", "scikit-learn"))
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {packages}")
    for name in options.tables:
        print(f"\n## {name}\n")
        for row_index, row in enumerate(TABLES[name](options)):
            print("|", " | ".join(row), "|" + (row_index == 0) * ("\n" + "| --- " * len(row) + "|"), flush=True)


if __name__ == "__main__":
    main()
