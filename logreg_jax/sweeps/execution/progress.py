"""A progress bar that appears only for long sweeps, and only in a terminal or a notebook."""

import contextlib
import sys
from collections.abc import Callable, Iterator

lazy from tqdm import tqdm

_DELAY_SECONDS = 3  # shorter sweeps print nothing


@contextlib.contextmanager
def open_progress_bar(total: int, is_enabled: bool | None) -> Iterator[Callable[[int], object]]:
    """Yields a function to call with each number of fits finished."""
    is_interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (is_interactive if is_enabled is None else is_enabled):
        yield lambda count: None
        return
    with tqdm(total=total, unit="fit", leave=False, delay=0 if is_enabled else _DELAY_SECONDS) as bar:
        yield bar.update
