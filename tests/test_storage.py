import json
import os
from pathlib import Path

import jax
import numpy as np
import pandas
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold

import logreg_jax as lj
from tests.support import BINARY_X, BINARY_Y, make_data

X, CODES = make_data(0, 60, 6)
FRAME, LABELS = pandas.DataFrame(X, columns=list("abcdeé")), pandas.Series(["no", "sí"])[CODES]
CS = [1e-3, 0.1, 1.0, 1e3]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


@pytest.mark.parametrize(
    "make_model",
    [
        lambda: lj.sweep(FRAME, LABELS, CS),
        lambda: lj.LogisticRegression(C=np.inf, class_weight={"no": np.int64(2)}).fit(FRAME, LABELS),
        lambda: lj.LogisticRegressionCV(Cs=np.array(CS), cv=KFold(5)).fit(FRAME, LABELS),
    ],
)
def test_loaded_model_gives_bitwise_equal_predictions(make_model, path):
    lj.save(model := make_model(), path)
    loaded = lj.load(path)
    assert type(loaded) is type(model) and vars(loaded).keys() == vars(model).keys()
    assert_array_equal(loaded.predict_proba(FRAME), model.predict_proba(FRAME), strict=True)
    assert_array_equal(loaded.predict(FRAME), model.predict(FRAME), strict=True)
    assert [file.name for file in path.parent.iterdir()] == ["model"]


def test_loaded_fit_has_equal_leaves(path):
    lj.save(fit := lj.fit(BINARY_X, BINARY_Y, record=True), path)
    jax.tree.map(lambda a, b: assert_array_equal(a, b, strict=True), lj.load(path), fit)


def test_fit_after_load_rejects_an_unsaved_splitter(path):
    lj.save(lj.LogisticRegressionCV(Cs=CS, cv=KFold(5)), path)
    with pytest.raises(ValueError, match="KFold"):
        lj.load(path).fit(X, CODES)


def test_load_reads_a_version_1_estimator():
    model = lj.load(Path(__file__).parent / "saved" / "version_1.npz")
    assert_allclose(model.predict_proba(pandas.DataFrame({"x": [0, 1]}))[:, 1], [0.2, 0.6])
    assert_allclose(model.summary()["std_err"], np.array([1.118034, 1.443376]) / np.sqrt(5), 1e-6)
    assert model.classes_.tolist() == ["no", "yes"] and model.sweep_.best_C == np.inf
    assert model.sweep_.params.coef.shape == (5, 1, 2, 1) and model.sweep_.best.converged


def test_load_reads_a_version_1_table_model():
    model = lj.load(Path(__file__).parent / "saved" / "version_1_command_line.npz")
    proba = model.predict_proba(pandas.DataFrame({"size": [1, 2], "kind": ["a", "b"]}))
    assert_allclose(proba[:, 1], [0.14261447072953168, 0.7668679851236843], 1e-12)


def test_damaged_file_raises_or_loads_unchanged(path):
    lj.save(model := lj.LogisticRegression().fit(X, CODES), path)
    original, rejected_count = path.read_bytes(), 0
    flipped = [
        original[:index] + bytes([original[index] ^ 0x5A]) + original[index + 1 :]
        for index in range(0, len(original), 3)
    ]
    for damaged in [b"", b"a,b\n1,2\n", original[:-30], *flipped]:
        path.write_bytes(damaged)
        try:
            assert_array_equal(lj.load(path).predict_proba(X), model.predict_proba(X))
        except ValueError as error:
            rejected_count += "is damaged" in str(error)
    assert rejected_count > len(flipped) / 2


def test_files_are_written_as_version_2(path):
    lj.save(lj.LogisticRegression(), path)
    with np.load(path) as arrays:
        assert json.loads(arrays["manifest"].tobytes())["version"] == 2


def test_labelled_penalty_factors_keep_their_index(path):
    factors = pandas.Series({"b": 1.0, "a": 0.0})
    lj.save(lj.LogisticRegression(penalty_factor=factors), path)
    pandas.testing.assert_series_equal(lj.load(path).penalty_factor, factors)


@pytest.mark.parametrize("sparse_type", [scipy.sparse.csr_array, scipy.sparse.csr_matrix])
def test_sparse_coefficients_stay_sparse(sparse_type, path):
    model = lj.LogisticRegression()
    model.coef_ = sparse_type([[0.0, 2.0, 0.0]])
    lj.save(model, path)
    coef = lj.load(path).coef_
    assert type(coef) is sparse_type and coef.toarray().tolist() == [[0, 2, 0]]


def test_load_rejects_a_newer_format(tmp_path):
    manifest = json.dumps({"format": "logreg_jax", "version": 3}).encode()
    np.savez(tmp_path / "new.npz", manifest=np.frombuffer(manifest, np.uint8))
    with pytest.raises(ValueError, match="version 3, which is newer"):
        lj.load(tmp_path / "new.npz")


def test_failed_save_preserves_the_existing_file(path, monkeypatch):
    def raise_disk_full(_):
        raise OSError("No space left on device")

    path.write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        lj.save(lj.LogisticRegression(), path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]
