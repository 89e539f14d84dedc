"""Runs a command: results to standard output, and notes and a one-line error to standard error."""

import contextlib
import gc
import io
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax

from logreg_jax.cli.arguments import build_parser
from logreg_jax.cli.terminal import format_message
lazy from logreg_jax.cli import commands

_EXIT_INTERRUPTED, _EXIT_BROKEN_PIPE = 130, 141  # 128 + SIGINT and 128 + SIGPIPE, as a shell reports them


def _configure_process() -> None:
    """Compilation is most of a small job, so the next run loads the programs from disk."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(cache_directory / "logreg-jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    gc.disable()  # imports and tracing allocate millions of objects, and almost no garbage


@contextlib.contextmanager
def _print_warnings() -> Iterator[None]:
    """Print each distinct warning as a note, also if the block raises."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            yield
        finally:
            for message in dict.fromkeys(format_message(warning.message) for warning in caught):
                print(f"note: {message}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run ``logreg-jax`` with these arguments, or those of the process, and return its exit status."""
    options = build_parser().parse_args(arguments)
    _configure_process()
    try:
        with _print_warnings():
            output, exit_status = getattr(commands, f"run_{options.command.replace('-', '_')}")(options)
        print(output, end="", flush=True)
    except BrokenPipeError:  # the consumer, such as head, closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_BROKEN_PIPE
    except (ValueError, MemoryError, OSError) as error:
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        print(f"logreg-jax: {format_message(cause) or type(error).__name__}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    gc.freeze()  # skips a full collection at exit
    return exit_status
