"""A new process reuses cached programs, and only those with a matching key."""

import json
import os
import subprocess
import sys

import pytest

SCRIPT = """
import json, sys, warnings
import jax, numpy as np
import logreg_jax as lj
from logreg_jax.jax_utils import compilation_cache

warnings.simplefilter("ignore")
jax.config.update("jax_compilation_cache_dir", sys.argv[1])
traced, export_program = [], compilation_cache._export_program
compilation_cache._export_program = lambda *arguments: traced.append(1) or export_program(*arguments)
X, y = np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) % 2


def score(logits, y, weights):
    return float(sys.argv[2]) + 0 * logits.sum()


def fit_coefficient(C):
    return lj.fit(X, y, C=C).params.coef[0]


outputs = {
    "fit": float(fit_coefficient(1.0)),
    "vmapped_fit": float(jax.vmap(fit_coefficient)(np.ones(2))[0]),
    "sweep": lj.sweep(X, y, [1.0], cv=2, refit=False).scores["log_loss"].sum(),
    "score": lj.sweep(X, y, [1.0], cv=2, refit=False, scoring=score).scores["score"].mean(),
}
print(json.dumps(outputs | {"traced": len(traced)}))
"""


def run_in_new_process(cache_directory, score):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "0", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    command = [sys.executable, "-c", SCRIPT, cache_directory, str(score)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, env=environment).stdout)


def test_new_process_retraces_only_damaged_entries_and_custom_scorers(tmp_path):
    first, second = run_in_new_process(tmp_path, 1), run_in_new_process(tmp_path, 2)
    assert first["traced"] > 0 and first["score"] == 1 and first["vmapped_fit"] == pytest.approx(first["fit"], rel=1e-4)
    assert second == first | {"traced": 0, "score": 2}
    os.truncate(next((tmp_path / "traces").iterdir()), 100)
    assert run_in_new_process(tmp_path, 1) == first | {"traced": 1}
