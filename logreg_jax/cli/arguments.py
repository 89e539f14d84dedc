"""The commands' options."""

import argparse
import csv
from typing import NoReturn

from logreg_jax.solvers.registry import SOLVERS
from logreg_jax.sweeps.scoring import SCORERS
from logreg_jax.version import __version__

DATASETS = ("breast_cancer", "iris", "wine", "digits")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def parse_names(text: str) -> list[str]:
    return [part.strip() for part in next(csv.reader([text]), []) if part.strip()]


def parse_numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def parse_grid(text: str) -> int | list[float]:
    return int(text) if text.isdigit() else parse_numbers(text)


def _add_file_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark, '.' or ',', if the file is ambiguous")
    add(
        "--na",
        type=parse_names,
        action="extend",
        default=[],
        metavar="WORDS",
        help="more missing values, as in --na=-999,unknown",
    )
    add("--delimiter", metavar="CHARACTER", help="a character, tab, space or whitespace (default: detected)")
    add(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether the file has a header row; with none, refer to columns by number, from 1",
    )
    add("--json", action="store_true", help="print the result as JSON")


def _add_training_options(command: argparse.ArgumentParser) -> None:
    source = command.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "file", nargs="?", help="delimited text, .xlsx, ARFF, Parquet, LIBSVM or .npz; may be compressed"
    )
    source.add_argument("--dataset", choices=DATASETS, help="one of scikit-learn's data sets, in place of a file")
    command.add_argument("--target", metavar="COLUMN", help="the labels (default y)")
    for name, help_text in {
        "--features": "use only these columns",
        "--drop": "leave these columns out",
        "--categorical": "read these columns as categories",
    }.items():
        command.add_argument(name, type=parse_names, action="extend", default=[], metavar="A,B", help=help_text)
    command.add_argument("--weights", metavar="COLUMN", help="row weights: counts or sampling weights")
    command.add_argument(
        "--weight-type", choices=("frequency", "sampling"), help="by default, whole numbers are frequencies"
    )
    command.add_argument("--drop-incomplete", action="store_true", help="leave out rows with a missing feature")
    _add_file_options(command)


def _add_model_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--class-weight", choices=("balanced",), help="give each class the same total weight")
    add(
        "--standardize",
        action=argparse.BooleanOptionalAction,
        help="penalise as if each feature had variance 1 (the default, except for a sparse file that is 90%% zeros)",
    )
    add("--save", metavar="MODEL.npz", help="write the model, for predict")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="logreg-jax", description="Fit and tune logistic regression.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    command = commands.add_parser("sweep", help="choose C by cross-validation, and print the table and the model")
    _add_training_options(command)
    _add_model_options(command)
    add = command.add_argument
    add("--Cs", type=parse_grid, help="how many values of C (default 20), or a list such as 0.1,1,10")
    add("--l1-ratios", type=parse_numbers, help="a list from 0 (L2, the default) to 1 (L1)")
    add("--cv", type=int, help="the number of folds (default 5)")
    add("--groups", metavar="COLUMN", help="rows of one group stay in one fold")
    add("--seed", type=int, help="shuffles the folds (default 0)")
    add(
        "--scoring",
        type=parse_names,
        help=f"a list from {', '.join(SCORERS)}; the first selects (default log_loss,accuracy)",
    )
    add("--select", choices=("best", "1se"), help="refit at the best C, or by the one-error rule")
    add("--plot", metavar="CV.png", help="draw the first score against C")

    command = commands.add_parser("fit", help="fit one model; with no penalty, print standard errors and p-values")
    _add_training_options(command)
    _add_model_options(command)
    add = command.add_argument
    add("--penalty", type=str.lower, choices=("l2", "l1", "elasticnet", "none"), help="default l2")
    add("--C", type=float, help="the inverse strength of the penalty (default 1)")
    add("--l1-ratio", type=float, help="from 0 (L2) to 1 (L1)")
    add("--solver", choices=SOLVERS)
    add("--max-iter", type=int, help="the maximum number of steps or epochs")
    add("--groups", metavar="COLUMN", help="identifies clusters of rows, for cluster-robust standard errors")
    add(
        "--covariance",
        choices=("classical", "sandwich", "cluster"),
        help="for the standard errors (default: cluster with --groups, sandwich with sampling weights, else classical)",
    )

    command = commands.add_parser("predict", help="write each row's label and probabilities as CSV")
    command.add_argument("model", help="a file written by --save")
    command.add_argument("file", help="the rows to predict")
    command.add_argument("--output", "-o", metavar="FILE.csv", help="write here, and not to standard output")
    _add_file_options(command)

    command = commands.add_parser("check-gradients", help="compare jax.grad with (ŷ − y)·x and finite differences")
    _add_training_options(command)
    command.add_argument("--C", type=float, default=1.0, help="of the objective (default 1)")
    command.add_argument("--l1-ratio", type=float, default=0.0, help="of the objective (default 0)")
    command.add_argument("--seed", type=int, default=0, help="draws the coefficients to check at")
    return parser
