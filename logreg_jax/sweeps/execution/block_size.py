"""Adapts the number of Cs in each block to the measured time."""

import time

_SECONDS_PER_BLOCK = 1.0  # control returns to Python this often, for the progress bar, the checkpoint and Ctrl-C
_SCREENED_BLOCK_SIZE = 13  # the Cs that one choice of columns serves; tuned
_INITIAL_BLOCK_SIZE = 4  # for large problems whose blocks are not timed
_MAX_LARGE_BLOCK_SIZE = 8  # the next Cs of an L1 path can take many times as long as the last
_MAX_GROWTH = 4  # between timed blocks, for the same reason
_MAX_SCREENING_FAILURES = 3  # an early end only finds more columns, unless it repeats without progress


class BlockSizeController:
    """The compiled program has ``capacity`` for that many Cs, and the next block should attempt ``count`` of them.

    Blocks are timed, unless processes must agree on their size or it would affect the choice of columns.
    """

    def __init__(
        self, capacity: int, *, is_small: bool, is_screened: bool, starts_mid_path: bool, is_multi_process: bool
    ) -> None:
        self._is_screened, self._is_timed = is_screened, not (is_screened or is_multi_process)
        self._failure_count, self._start_time = 0, time.perf_counter()
        self.capacity = _SCREENED_BLOCK_SIZE if is_screened else capacity
        self._max_count = self.capacity if is_small or is_screened else min(self.capacity, _MAX_LARGE_BLOCK_SIZE)
        # Screening that starts in the middle of a path has to find its columns first.
        is_probing = (is_screened and starts_mid_path) or (self._is_timed and not is_small)
        self.count = 1 if is_probing else self.capacity if is_small else min(self.capacity, _INITIAL_BLOCK_SIZE)

    @property
    def has_failed(self) -> bool:
        return self._failure_count >= (_MAX_SCREENING_FAILURES if self._is_screened else 1)

    def record_block(self, attempted_count: int, solved_count: int) -> None:
        is_incomplete = solved_count < attempted_count
        self._failure_count = is_incomplete + (0 if solved_count else self._failure_count)
        target = self.count
        if self._is_timed:
            previous_time, self._start_time = self._start_time, time.perf_counter()
            target = int(attempted_count * min(_SECONDS_PER_BLOCK / (self._start_time - previous_time), _MAX_GROWTH))
        elif self._is_screened:  # the fits after a failed check are wasted
            target = solved_count if is_incomplete else max(2 * attempted_count, self.capacity // 2)
        self.count = min(max(target, 1), self._max_count)
