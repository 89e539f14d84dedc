"""Resuming a sweep from its checkpoint directory."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import logreg_jax as lj
from logreg_jax.sweeps.execution import block_size, checkpoint, executor
from tests.support import make_data

pytestmark = pytest.mark.filterwarnings("ignore:The best C")
X, Y = make_data(0, 60, 6)
CS = np.logspace(-3, 2, 100)


@pytest.fixture
def computed_blocks(monkeypatch):
    """Counts the blocks that are computed, and interrupts the third."""
    computed, fit_block = [], executor.fit_block

    def count_and_interrupt(*arguments):
        computed.append(1)
        if len(computed) == 3:
            raise KeyboardInterrupt
        return fit_block(*arguments)

    monkeypatch.setattr(executor, "fit_block", count_and_interrupt)
    monkeypatch.setattr(block_size, "_SECONDS_PER_BLOCK", 1e6)  # Makes the block count independent of timing.
    return computed


@pytest.mark.parametrize(("data", "l1_ratios"), [((X, Y), [0, 1]), (make_data(0, 40, 900), [1])])
@pytest.mark.usefixtures("cpu_plan")
def test_interrupted_sweep_resumes_with_bitwise_equal_results(data, l1_ratios, computed_blocks, tmp_path):
    def run_sweep(directory_name):
        initial_count = len(computed_blocks)
        return lj.sweep(*data, CS, l1_ratios=l1_ratios, refit=False, checkpoint=tmp_path / directory_name), len(
            computed_blocks
        ) - initial_count

    with pytest.raises(KeyboardInterrupt):
        run_sweep("a")
    (resumed, resumed_count), (expected, total_count), (replayed, replayed_count) = (
        run_sweep("a"),
        run_sweep("b"),
        run_sweep("a"),
    )
    assert (resumed_count, replayed_count) == (total_count - 2, 0)
    (tmp_path / "a" / "block-000001.npz").write_bytes(b"damaged")
    for result in (resumed, replayed, run_sweep("a")[0]):
        assert_array_equal(result.params.coef, expected.params.coef)
        assert_array_equal(result.scores["log_loss"], expected.scores["log_loss"])


@pytest.mark.parametrize(
    "overrides",
    [
        {"X": X + 1e-9 * np.eye(60, 6)},
        {"y": 1 - Y},
        {"Cs": 1.01 * CS},
        {"seed": 1},
        {"scoring": "brier"},
        {"tol": 1e-3},
        {"class_weight": "balanced"},
        {"sample_weight": np.arange(60)},
    ],
)
def test_checkpoint_of_different_arguments_is_rejected(overrides, tmp_path):
    arguments = {"X": X, "y": Y, "Cs": CS, "refit": False, "checkpoint": tmp_path}
    lj.sweep(**arguments)
    with pytest.raises(ValueError, match="other data, settings"):
        lj.sweep(**arguments | overrides)


def test_path_with_unrelated_files_is_rejected_and_unchanged(tmp_path):
    (tmp_path / "notes").write_text("mine")
    for path in (tmp_path, tmp_path / "notes"):
        with pytest.raises(ValueError, match="holds other files"):
            lj.sweep(X, Y, CS, checkpoint=path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def sweep_with_checkpoint(directory, **options):
    return lj.sweep(X, Y, CS, refit=False, checkpoint=directory, **options).params.coef


def test_locked_directory_is_rejected_until_its_sweep_ends(tmp_path, monkeypatch):
    fit_block, lock_errors = executor.fit_block, []

    def start_second_sweep(*arguments):
        with pytest.raises(ValueError, match="locked by a sweep that is still running") as error:
            sweep_with_checkpoint(tmp_path)
        lock_errors.append(error)
        return fit_block(*arguments)

    monkeypatch.setattr(executor, "fit_block", start_second_sweep)
    expected = sweep_with_checkpoint(tmp_path)
    assert lock_errors
    assert_array_equal(sweep_with_checkpoint(tmp_path), expected)


def test_damaged_or_misnumbered_block_is_recomputed(tmp_path):
    expected, path = sweep_with_checkpoint(tmp_path), tmp_path / "block-000001.npz"
    original = path.read_bytes()
    byte_indices = [*range(0, len(original), 997), *range(original.index(b"PK\x01\x02"), len(original), 23)]
    damaged = [original[:index] + bytes([original[index] ^ 1]) + original[index + 1 :] for index in byte_indices]
    for content in [b"", (tmp_path / "block-000000.npz").read_bytes(), *damaged]:
        path.write_bytes(content)
        assert_array_equal(sweep_with_checkpoint(tmp_path), expected)


def test_block_of_different_grid_points_is_not_replayed(tmp_path):
    def get_block(grid_points, value):
        with checkpoint.open_checkpoint(tmp_path, "fingerprint", None) as opened:
            return opened.next_block(np.array(grid_points), lambda: (np.zeros(1), np.array(value)), 0, 0)[1]

    assert [get_block([1, 2], 10), get_block([1, 2], 20), get_block([1, 3], 30)] == [10, 10, 30]


def test_fingerprint_depends_on_the_source_but_not_on_print_options(tmp_path, monkeypatch):
    options = {"penalty_factor": np.linspace(1, 2, 6), "tol": np.float64(1e-3)}
    expected = sweep_with_checkpoint(tmp_path, **options)
    with np.printoptions(precision=1, threshold=2, legacy="1.25"):
        assert_array_equal(sweep_with_checkpoint(tmp_path, **options), expected)
    monkeypatch.setattr(checkpoint, "SOURCE_DIGEST", "0")
    with pytest.raises(ValueError, match="package source"):
        sweep_with_checkpoint(tmp_path, **options)
