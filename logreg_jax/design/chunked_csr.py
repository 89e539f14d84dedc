"""CSR with each row split into zero-padded chunks of ``CHUNK_SIZE`` entries, so that loops can be unrolled."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from logreg_jax.jax_utils.fused_loop import get_element, set_element

CHUNK_SIZE = 8  # a trade-off between unrolling and padding; tuned
PROMISE_IN_BOUNDS = "promise_in_bounds"
_BUCKET_BITS = 4  # the significant bits of a bucket size, which limit the padding to 1/8
_MIN_BUCKET_STEP_BITS = 6  # small matrices share bucket sizes that are multiples of 64


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ChunkedCSR:
    """Chunk c holds ``values[c]`` at columns ``indices[c]`` of row ``row_indices[c]``. Row i starts at ``starts[i]``.

    The methods that take one row are for use in a ``fused_fori_loop``.
    """

    values: Array
    indices: Array
    row_indices: Array
    starts: Array
    shape: tuple[int, int] = dataclasses.field(metadata={"static": True})

    def with_values(self, values: Array) -> ChunkedCSR:
        return dataclasses.replace(self, values=values)

    def get_chunk_range(self, i: Array, is_enabled: Array | bool = True) -> tuple[Array, Array]:
        """The half-open range of the chunks of row i, which is empty unless ``is_enabled``."""
        return get_element(self.starts, i), get_element(self.starts, i + is_enabled)

    def sum_row(self, i: Array, term_fun: Callable[..., Array], *vectors: Array) -> Array:
        """Σ term_fun(a_ij, *(vector[j] for each vector)) over the stored entries of row i."""

        def sum_chunk(chunk: Array) -> Array:
            columns = get_element(self.indices, chunk)
            return term_fun(
                get_element(self.values, chunk), *(v.at[columns].get(mode=PROMISE_IN_BOUNDS) for v in vectors)
            ).sum(axis=-1)

        zero = jnp.zeros_like(jax.eval_shape(sum_chunk, jnp.uint32(0)))
        return jax.lax.fori_loop(*self.get_chunk_range(i), lambda chunk, total: total + sum_chunk(chunk), zero)

    def add_chunk(self, coefficient: Array, chunk: Array, vector: Array, index_offset: Array | int = 0) -> Array:
        """Add ``coefficient`` times the chunk to ``vector``, at its column indices plus ``index_offset``."""

        def add_entry(k: Array, vector: Array) -> Array:
            j = get_element(self.indices, chunk, k) + index_offset
            return set_element(vector, j, get_element(vector, j) + coefficient * get_element(self.values, chunk, k))

        return jax.lax.fori_loop(jnp.uint32(0), jnp.uint32(CHUNK_SIZE), add_entry, vector)

    def add_row(self, i: Array, coefficient: Array, vector: Array) -> Array:
        return jax.lax.fori_loop(
            *self.get_chunk_range(i, coefficient != 0), functools.partial(self.add_chunk, coefficient), vector
        )


def _round_up_to_bucket(size: int) -> int:
    """Round up to one of eight sizes per power of two, so that similar matrices share a compiled program."""
    step = 1 << max(size.bit_length() - _BUCKET_BITS, _MIN_BUCKET_STEP_BITS)
    return -(-size // step) * step or step


def build_chunked_csr(values: Any, indices: Any, starts: Any, shape: tuple[int, int]) -> ChunkedCSR:
    """Convert CSR arrays. NumPy counts the chunks of concrete arrays; traced ones are padded to an upper bound."""
    xp: Any = np if isinstance(starts, np.ndarray) else jnp
    chunk_counts = -(-xp.diff(starts) // CHUNK_SIZE)
    first_chunk = xp.cumsum(chunk_counts) - chunk_counts
    if xp is np:
        row_indices: Any = np.repeat(np.arange(shape[0], dtype=np.int32), chunk_counts)
        row_indices = np.pad(
            row_indices, (0, _round_up_to_bucket(len(row_indices)) - len(row_indices)), constant_values=shape[0] - 1
        )
    else:
        row_indices = jnp.repeat(
            jnp.arange(shape[0]), chunk_counts, total_repeat_length=len(values) // CHUNK_SIZE + shape[0]
        )
    first_entry = starts[row_indices] + (xp.arange(len(row_indices)) - first_chunk[row_indices]) * CHUNK_SIZE
    is_stored = xp.arange(CHUNK_SIZE)[None] < (starts[1:][row_indices] - first_entry)[:, None]

    def split_into_chunks(entries: Any, dtype: DTypeLike) -> Any:
        if xp is jnp:
            entry_indices = first_entry[:, None] + jnp.arange(CHUNK_SIZE)[None]
            return jnp.where(is_stored, entries.at[entry_indices].get(mode="clip"), 0).astype(dtype)
        chunks = np.zeros(is_stored.shape, dtype)
        chunks[is_stored] = entries
        return chunks

    return ChunkedCSR(
        values=split_into_chunks(values, values.dtype),
        indices=split_into_chunks(indices, np.uint32),
        row_indices=row_indices.astype(np.uint32),
        starts=xp.append(first_chunk, chunk_counts.sum()).astype(np.uint32),
        shape=shape,
    )
