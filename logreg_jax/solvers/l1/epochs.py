"""The outer loop of coordinate descent: epochs over the coordinates, accelerated by parallel tangents.

Before each epoch, a line search extrapolates along the line from the start of the epoch before last. That speeds up
convergence along low-curvature directions.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from logreg_jax.solvers.l1.subproblem import L1Subproblem


class Displacement(NamedTuple):
    """Δ, and its image under the linear map that coordinate updates read: the Hessian, or the design matrix.

    The image is kept apart from the gradient or the logits at θ, since adding it to them would round it away.
    """

    direction: Array
    image: Array


class _Progress(Protocol):
    @property
    def iteration_count(self) -> Array: ...


class _EpochState[Progress](NamedTuple):
    """The end of the latest epoch, and the starts of the latest two."""

    end: Displacement
    start: Displacement
    previous_start: Displacement
    progress: Progress


def run_epochs[Progress: _Progress](
    subproblem: L1Subproblem,
    initial: Displacement,
    progress: Progress,
    *,
    cond_fun: Callable[[Progress], Array],
    epoch_fun: Callable[[Displacement, Displacement, Array, Progress], tuple[Displacement, Progress]],
    derivatives_fun: Callable[[Displacement, Displacement], tuple[Array, Array]],
    warmup_epochs: int = 0,
) -> tuple[Displacement, Progress]:
    """Alternate extrapolation and epochs, and return the last displacement and progress.

    Args:
        subproblem: The problem to minimise.
        initial: The first displacement.
        progress: The initial state of the caller's stopping rule.
        cond_fun: Maps the progress to whether another epoch should run.
        epoch_fun: Maps the extrapolated start, the previous end, the decrease between them and the progress to
            the new end and progress.
        derivatives_fun: Maps a displacement and a line's direction to the smooth part's first and second
            derivatives along that line.
        warmup_epochs: The number of initial epochs with no extrapolation.
    """

    def extrapolate(state: _EpochState[Progress]) -> tuple[Displacement, Array]:
        end = state.end
        line = jax.tree.map(jnp.subtract, end, state.previous_start)
        length, decrease = subproblem.compute_extrapolation_step(
            end.direction, line.direction, *derivatives_fun(end, line)
        )
        return jax.tree.map(lambda value, change: value + length * change, end, line), decrease

    def iterate(state: _EpochState[Progress]) -> _EpochState[Progress]:
        if warmup_epochs:
            start, decrease = jax.lax.cond(
                state.progress.iteration_count < warmup_epochs,
                lambda: (state.end, jnp.zeros((), initial.direction.dtype)),
                lambda: extrapolate(state),
            )
        else:
            start, decrease = extrapolate(state)
        end, progress = epoch_fun(start, state.end, decrease, state.progress)
        return _EpochState(end=end, start=start, previous_start=state.start, progress=progress)

    state = _EpochState(end=initial, start=initial, previous_start=initial, progress=progress)
    final = jax.lax.while_loop(lambda state: cond_fun(state.progress), iterate, state)
    return final.end, final.progress
