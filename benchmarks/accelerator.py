"""Large sweeps on an accelerator, compared with its peak FLOP/s and with vmap of optax.lbfgs. A CPU runs small ones."""

import argparse
import functools
import warnings
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import logreg_jax as lj
from benchmarks.baselines import MAX_RELATIVE_EXCESS, fit_vmapped_lbfgs
from benchmarks.measurements import time_calls
from logreg_jax.sweeps.settings import PRECISIONS


class Workload(NamedTuple):
    row_count: int
    feature_count: int
    class_count: int
    C_count: int
    l1_ratio: float

    @property
    def logit_count(self) -> int:
        return 1 if self.class_count == 2 else self.class_count

    @property
    def label(self) -> str:
        penalty = "L1" if self.l1_ratio else "L2"
        return (
            f"{self.row_count:,} × {self.feature_count}, K = {self.class_count}, 5 × {self.C_count:,} fits, {penalty}"
        )


FULL_WORKLOADS = [
    Workload(1_000_000, 256, 2, 1000, 0),
    Workload(1_000_000, 256, 2, 1000, 1),
    Workload(200_000, 768, 100, 20, 0),
]
SMALL_WORKLOADS = [Workload(4000, 32, 2, 100, 0), Workload(4000, 32, 2, 100, 1), Workload(2000, 48, 10, 10, 0)]


@functools.partial(jax.jit, static_argnums=0)
def generate_data(workload: Workload) -> tuple[jax.Array, jax.Array]:
    """On the device: features that share 16 latent factors, and labels drawn from the model."""
    (n, d, K, *_), keys = workload, jax.random.split(jax.random.key(0), 5)
    X = jax.random.normal(keys[0], (n, 16)) @ jax.random.normal(keys[1], (16, d)) / 4 + jax.random.normal(
        keys[2], (n, d)
    )
    return X, jax.random.categorical(keys[3], X @ jax.random.normal(keys[4], (d, K)) / d**0.5)


def measure_peak_flops(size: int) -> float:
    """FLOP/s of one large float32 product."""
    square = jax.random.normal(jax.random.key(0), (size, size))
    return 2 * size**3 / time_calls(lambda: jnp.matmul(square, square, precision="highest"))[2]


def measure_workload(workload: Workload, precision: str) -> list[str]:
    X, y = generate_data(workload)
    Cs = np.logspace(0, 4, workload.C_count) / workload.row_count
    options = {"l1_ratios": workload.l1_ratio, "plan": "accelerator", "precision": precision, "refit": False}
    result, first_seconds, seconds = time_calls(lambda: lj.sweep(X, y, Cs, **options), 1)
    # Two products for each gradient and one for each score. Those spent on curvature are not counted.
    flop = (
        2.0 * workload.row_count * workload.feature_count * workload.logit_count * (2 * (result.n_iter + 1) + 1).sum()
    )
    weights = np.stack([np.bincount(fold.train, minlength=workload.row_count) for fold in result.folds])
    # The baseline's full batch exceeds memory, so it runs evenly spaced Cs, and its time is scaled up.
    sample_count = max(min(workload.C_count, 40 // workload.logit_count), 2)
    C_indices = np.linspace(0, workload.C_count - 1, sample_count).astype(int)
    with jax.enable_x64(True):
        X_float64, objective_options = X.astype(float), {"l1_ratio": workload.l1_ratio, "sample_weight": weights[0]}
        optima = [
            lj.fit(X_float64, y, C=Cs[index], init=result.cell(0, 0, index), **objective_options).objective
            for index in C_indices
        ]

        def compute_excess(params: lj.Params) -> float:
            objectives = [
                lj.objective(lj.Params(*leaves), X_float64, y, C=C, **objective_options)
                for C, *leaves in zip(Cs[C_indices], *params, strict=True)
            ]
            return float(np.max(np.divide(objectives, optima)) - 1)

        baseline = ["", ""]
        for tol in () if workload.l1_ratio else np.logspace(-3, -8, 6):
            params, _, baseline_seconds = time_calls(
                functools.partial(fit_vmapped_lbfgs, X_float64, y, weights, Cs[C_indices], tol, workload.class_count), 1
            )
            baseline_seconds *= workload.C_count / len(C_indices)
            is_accurate = compute_excess(lj.Params(*(part[0] for part in params))) <= MAX_RELATIVE_EXCESS
            baseline = [
                f"{'' if is_accurate else 'over '}{figure}"
                for figure in (f"{baseline_seconds:.3g}", f"{baseline_seconds / seconds:.1f}×")
            ]
            if is_accurate:
                break
        excess = compute_excess(result.cell(0, 0, C_indices))
    if not (result.converged.all() and excess <= MAX_RELATIVE_EXCESS):
        raise SystemExit(
            f"{workload.label}: unconverged, or excess {excess:.0e} > {MAX_RELATIVE_EXCESS:.0e}.\n{result}"
        )
    return [
        workload.label,
        f"{first_seconds:.2f}",
        f"{seconds:.3g}",
        f"{excess:.0e}",
        f"{flop / seconds / 1e9:,.0f}",
        *baseline,
        result.solver,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accelerator", description=__doc__)
    parser.add_argument("--small", action="store_true", default=jax.default_backend() == "cpu")
    parser.add_argument("--precision", choices=PRECISIONS, default="float32")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "The best C")
    peak_flops = measure_peak_flops(2048 if options.small else 8192)
    device_kind = jax.devices()[0].device_kind
    print(f"{device_kind}, JAX {jax.__version__}: a float32 product reaches {peak_flops / 1e9:,.0f} GFLOP/s\n")
    header = ["work", "first call, s", "later call, s", "excess over float64", "GFLOP/s in gradients and scores"]
    header += ["vmap of optax.lbfgs, s", "ratio", "method"]
    print("|", " | ".join(header), "|\n" + "| --- " * len(header) + "|")
    for workload in SMALL_WORKLOADS if options.small else FULL_WORKLOADS:
        print("|", " | ".join(measure_workload(workload, options.precision)), "|", flush=True)


if __name__ == "__main__":
    main()
