"""Files and pickles that earlier releases wrote open with the values that they had."""

import dataclasses
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris

import logreg_jax as lj

FORMAT_1, FORMAT_2 = (Path(__file__).parent / "saved" / f"format_{version}" for version in (1, 2))
IRIS = load_iris(as_frame=True).data
OUTPUTS = {
    "fit": lambda fit: fit.history.objective,
    "bootstrap": lambda bootstrap: bootstrap.summary(),
    "estimator": lambda estimator: estimator.summary(),
    "sweep": lambda sweep: sweep.predict_out_of_fold(IRIS),
    "estimator_cv": lambda estimator: estimator.predict_proba(IRIS),
    "cli_csv": lambda model: model.predict_proba(FORMAT_1 / "table.csv"),
    "cli_svm": lambda model: model.predict_proba(FORMAT_1 / "table.svm"),
}
# These depend on the fields that format 2 added.
FORMAT_2_OUTPUTS = OUTPUTS | {
    "bootstrap": lambda bootstrap: bootstrap.summary().assign(n_groups=bootstrap.n_groups),
    "estimator": lambda estimator: estimator.summary().assign(null_deviance=estimator.inference_.null_deviance),
    "sweep": lambda sweep: sweep.predict_out_of_fold([[0.0], [1.0], [2.0]] * 2) * sweep.feature_scale,
    "sweep_pooled": lambda sweep: sweep.to_frame().astype(float),
    "cli_csv": lambda model: model.predict_proba(IRIS.assign(size=["small", "unseen"] * 75)),
}
FILE_NAMES = [f"{kind}.npz" for kind in OUTPUTS] + [f"{kind}.pickle" for kind in OUTPUTS if "cli" not in kind]

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning", "ignore:.*filled 1 missing", "ignore:.*has not seen"
)


def load_model(file_name, directory=FORMAT_1):
    path = directory / file_name
    return lj.load(path) if path.suffix == ".npz" else pickle.loads(path.read_bytes())


def assert_all_fields_readable(value):
    """Unpickling skips __init__, so a new field needs a class-level default."""
    if dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            assert_all_fields_readable(getattr(value, field.name))
    elif hasattr(value, "get_params"):
        for attribute in (*value.get_params().values(), *vars(value).values()):
            assert_all_fields_readable(attribute)
    repr(value)


@pytest.mark.parametrize(
    ("directory", "file_name"),
    [(FORMAT_1, name) for name in FILE_NAMES] + [(FORMAT_2, f"{kind}.npz") for kind in FORMAT_2_OUTPUTS],
    ids=lambda path: Path(path).name,
)
def test_saved_file_gives_the_expected_values_before_and_after_a_round_trip(directory, file_name, tmp_path):
    kind, model = Path(file_name).stem, load_model(file_name, directory)
    compute_output = (OUTPUTS if directory == FORMAT_1 else FORMAT_2_OUTPUTS)[kind]
    lj.save(model, tmp_path / "saved_again.npz")
    with np.load(directory / "expected.npz") as expected:
        for loaded in (model, lj.load(tmp_path / "saved_again.npz")):
            assert_all_fields_readable(loaded)
            assert_allclose(compute_output(loaded), expected[kind], rtol=1e-10)


@pytest.mark.parametrize("suffix", ["npz", "pickle"])
def test_format_1_sweep_keeps_its_standard_errors(suffix):
    result = load_model(f"sweep.{suffix}")
    expected = result.scores["log_loss"].std(axis=0, ddof=1) / np.sqrt(5)
    assert_allclose(result.to_frame()["log_loss_se"], expected.ravel(), rtol=1e-12)


@pytest.mark.parametrize("suffix", ["npz", "pickle"])
def test_format_1_is_migrated_to_the_defaults_of_new_fields(suffix):
    result, inference = load_model(f"sweep.{suffix}"), load_model(f"estimator.{suffix}").inference_
    assert result.weight_type is result.held_out_counts is load_model(f"bootstrap.{suffix}").weight_type is None
    assert (result.feature_scale, result.pooled_scores, result.n_repeats) == (None, None, 1)
    assert (inference.weight_type, inference.n_groups) == ("frequency", None) and np.isnan(inference.null_deviance)
    table = inference.summary()
    assert table.attrs["covariance"] == "classical"
    assert inference.test_terms(inference.terms[1]).p_value == pytest.approx(table["p_value"].iloc[1])
