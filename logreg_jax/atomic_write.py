"""Atomic file replacement: a failed write leaves the existing file unchanged."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise unless ``path`` can be created or replaced."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {path}: it is not a regular file")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: its directory does not exist")
    if not all(os.access(entry, os.W_OK) for entry in (target, target.parent) if entry.exists()):
        raise PermissionError(f"cannot write {path}: permission denied")


@contextlib.contextmanager
def open_atomic(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a temporary file, and rename it to ``path`` if the block exits without an exception."""
    target = Path(path).resolve()
    check_writable(path)
    temporary_path = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}")
    try:
        with temporary_path.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
