"""Estimates of a sweep's memory, and the check that it fits."""

from typing import NamedTuple

lazy import psutil

from logreg_jax.solvers.linalg.hessians import ACCELERATOR_BLOCK_ROWS, get_factor_width
from logreg_jax.solvers.planner import Workload
from logreg_jax.sweeps.execution.devices import DeviceProperties

_CPU_BATCH_BYTES = 2**31  # the working memory of one batch; a larger one is no faster
_DEVICE_MEMORY_FRACTION = 0.25  # of what X leaves, since a block may be repeated in float64
_MIN_CHECKED_BYTES = 2**28  # less is assumed to fit, which saves importing psutil
# The number of live arrays of one batch element that are as large as its logits, its θ and its Hessian.
_LOGIT_COPIES, _THETA_COPIES, _HESSIAN_COPIES = 8, 24, 8


class MemoryEstimate(NamedTuple):
    """In bytes, for one device."""

    design_bytes: int
    element_bytes: int

    def get_max_batch_size(self, device: DeviceProperties) -> int:
        if device.memory_bytes is None:
            return max(_CPU_BATCH_BYTES // self.element_bytes, 1)
        return max(
            int(_DEVICE_MEMORY_FRACTION * (device.memory_bytes - 2 * self.design_bytes)) // self.element_bytes, 1
        )


def estimate_memory(workload: Workload, hessian_size: int, device: DeviceProperties) -> MemoryEstimate:
    """``hessian_size`` is the side of the largest Hessian that a batch element stores on an accelerator."""
    row_count, n_logits = workload.n_rows // device.shards.count, workload.n_logits
    theta_size = n_logits * (workload.n_features + 1)
    entries = _LOGIT_COPIES * n_logits * row_count + _THETA_COPIES * theta_size + (workload.n_stored or 0) // 8
    if hessian_size:
        width = get_factor_width(n_logits, workload.n_features + 1) if hessian_size == theta_size else hessian_size
        entries += _HESSIAN_COPIES * hessian_size**2 + 2 * min(row_count, ACCELERATOR_BLOCK_ROWS) * width
    design_entries = row_count * workload.n_features if workload.n_stored is None else 2 * workload.n_stored
    return MemoryEstimate(design_bytes=8 * design_entries, element_bytes=4 * entries)


def _check_total(bytes_by_purpose: dict[str, int], device_bytes: int | None) -> None:
    if (total := sum(bytes_by_purpose.values())) < _MIN_CHECKED_BYTES:
        return
    available = device_bytes or psutil.virtual_memory().available
    if total > available:
        purpose = max(bytes_by_purpose, key=bytes_by_purpose.__getitem__)
        raise MemoryError(
            f"This sweep needs about {total / 1e9:,.1f} GB of {'device ' * bool(device_bytes)}memory, and "
            f"{available / 1e9:,.1f} GB is available. {bytes_by_purpose[purpose] / 1e9:,.1f} GB of it is {purpose}."
        )


def check_memory(estimate: MemoryEstimate, batch_size: int, result_bytes: int, device: DeviceProperties) -> None:
    """Raise ``MemoryError`` unless a batch fits on its devices, and the result on the host."""
    mesh, device_batch_size = device.shards.mesh, batch_size // device.shards.grid_count
    copy_count = 1 if device.memory_bytes or mesh is None else len(mesh.local_devices)
    result = {"for the coefficients of every grid point: pass keep_params=False, or use fewer Cs": result_bytes}
    working = {
        "for working copies of X: use fewer rows or features, a sparse matrix, or a mesh": estimate.design_bytes,
        f"for {device_batch_size} simultaneous fits: lower batch_size, or check that y has few classes": (
            device_batch_size * estimate.element_bytes
        ),
    }
    working = {purpose: copy_count * size for purpose, size in working.items()}
    _check_total(result if device.memory_bytes else result | working, None)
    _check_total(working if device.memory_bytes else {}, device.memory_bytes)
