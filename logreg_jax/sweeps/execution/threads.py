"""Runs a sweep's jobs on concurrent threads."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

lazy import threadpoolctl

from logreg_jax.jax_utils.context import bind_jax_context

_BLAS_LIMIT_LOCK = threading.Lock()


@functools.cache
def _get_thread_pools() -> Any:
    import scipy.linalg  # noqa: F401  (JAX uses its LAPACK, which must be loaded to be found)

    return threadpoolctl.ThreadpoolController()


@contextlib.contextmanager
def _limit_blas_threads() -> Iterator[None]:
    """Two factorisations that each use every core run several times slower than two on one core each.

    The limit is process-wide. Only the first of overlapping sweeps sets it, since a later one would restore 1.
    """
    with contextlib.ExitStack() as stack:
        if _BLAS_LIMIT_LOCK.acquire(blocking=False):
            stack.callback(_BLAS_LIMIT_LOCK.release)
            stack.enter_context(_get_thread_pools().limit(limits=1, user_api="blas"))
        yield


def run_concurrently(jobs: Sequence[Callable[[], None]], stop_event: threading.Event) -> None:
    """The first job runs on this thread. An exception sets ``stop_event``, on which the others must return."""
    if len(jobs) == 1:
        return jobs[0]()
    with _limit_blas_threads(), ThreadPoolExecutor(len(jobs) - 1) as pool:
        futures = [pool.submit(bind_jax_context(job)) for job in jobs[1:]]
        try:
            jobs[0]()
            for future in futures:
                future.result()
        except BaseException:
            stop_event.set()
            raise
