"""Checks, before any work is done, that the files to be written can be, and that they replace nothing else."""

import os
import re
from pathlib import Path

from logreg_jax.atomic_write import check_writable
from logreg_jax.storage import load

_OUTPUT_KINDS = {"save": "a model", "output": "earlier predictions"}


def check_output_paths(inputs: list[str | None], **outputs: str | None) -> None:
    used_paths = [path for path in inputs if path]
    for option, path in outputs.items():
        if path is None:
            continue
        check_writable(path)
        if any(_is_same_file(path, other) for other in used_paths):
            raise ValueError(f"--{option} {path} would replace another file of this command")
        if Path(path).exists() and Path(path).stat().st_size and not _is_previous_output(option, path):
            raise ValueError(f"--{option} {path} would replace a file that is not {_OUTPUT_KINDS[option]}")
        used_paths.append(path)


def _is_previous_output(option: str, path: str) -> bool:
    """Whether the file is of the kind that this option writes. An image is identified by its suffix."""
    if option == "output":
        with open(path, "rb") as file:
            return bool(re.match(rb'.*,"?p_.*,"?p_|{"classes": ', file.readline(2**16)))
    try:
        return option == "plot" or load(path) is not None
    except ValueError:
        return False


def _is_same_file(first: str, second: str) -> bool:
    both_exist = os.path.exists(first) and os.path.exists(second)
    return os.path.samefile(first, second) if both_exist else Path(first).resolve() == Path(second).resolve()


def get_image_format(path: str) -> str:
    image_format = Path(path).suffix[1:].lower()
    if image_format not in ("png", "svg", "pdf", "jpg", "jpeg"):
        raise ValueError(f"--plot {path} must end in .png, .svg, .pdf or .jpg")
    return image_format
