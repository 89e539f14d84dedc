"""Resolves scikit-learn's penalty parameters to C, alpha and the L1 ratio."""

from typing import Any, NamedTuple

import numpy as np

from logreg_jax import validation
from logreg_jax.aliases import Values
from logreg_jax.host.dataset import as_float_vector

# SelectFromModel needs the default l1_ratio to be a number. The sign distinguishes it from an explicit 0.
UNSET_RATIO = -0.0
_PENALTY_RATIOS = {"l2": 0.0, "l1": 1.0, "none": 0.0}
_DEFAULT_ALPHA, _DEFAULT_GRID_SIZE = 1.0, 10  # as in scikit-learn


class PenaltyStrengths(NamedTuple):
    """Both parametrisations, since 1 / (1 / alpha) may differ from the caller's alpha in the last bit."""

    Cs: np.ndarray
    alphas: np.ndarray
    is_given_as_C: bool

    def compute_mean(self, indices: np.ndarray) -> tuple[float, float]:
        """C and alpha, averaged over ``indices`` in the parametrisation that the caller used."""
        mean = (self.Cs if self.is_given_as_C else self.alphas)[indices].mean()
        return (float(mean), float(_invert(mean))) if self.is_given_as_C else (float(_invert(mean)), float(mean))


def is_count(value: object) -> bool:
    return isinstance(value, int | np.integer)


def _is_unset(value: object) -> bool:
    """scikit-learn's ``get_params`` gives "deprecated" for a deprecated parameter that was not set."""
    return value is None or (isinstance(value, str) and value == "deprecated")


def _invert(values: Any) -> Any:
    with np.errstate(divide="ignore"):
        return 1 / np.abs(values)


def _get_penalty_name(penalty: str | None) -> str:
    name = "none" if penalty is None else "auto" if _is_unset(penalty) else penalty
    if not isinstance(name, str) or name not in (*_PENALTY_RATIOS, "elasticnet", "auto"):
        raise ValueError(f"penalty must be 'l1', 'l2', 'elasticnet', 'none' or None, got {penalty!r}")
    return name


def resolve_l1_ratios(penalty: str | None, l1_ratios: Values | None, parameter_name: str) -> np.ndarray:
    penalty_name = _get_penalty_name(penalty)
    if l1_ratios is None or repr(l1_ratios) == repr(UNSET_RATIO):
        if penalty_name == "elasticnet":
            raise ValueError(f"penalty='elasticnet' needs {parameter_name}")
        return np.array([_PENALTY_RATIOS.get(penalty_name, 0.0)])
    values = as_float_vector(parameter_name, l1_ratios)
    validation.enforce_constraints(validation.validate_l1_ratio(parameter_name, values))
    if penalty_name in _PENALTY_RATIOS and (values != _PENALTY_RATIOS[penalty_name]).any():
        raise ValueError(f"penalty={penalty!r} contradicts {parameter_name}={l1_ratios!r}; give only one of them")
    return values


def _resolve_strengths(
    penalty: str | None, Cs: Any, alphas: Any, names: tuple[str, str], default_alphas: Any
) -> PenaltyStrengths:
    """``Cs`` and ``alphas`` are the values of the parameters called ``names``, or None."""
    if Cs is not None:
        Cs = as_float_vector(names[0], Cs)
        validation.enforce_constraints(validation.validate_C(names[0], Cs))
    if alphas is not None:
        alphas = as_float_vector(names[1], alphas)
        validation.enforce_constraints(validation.validate_non_negative(names[1], alphas))
        if Cs is not None and not (Cs.shape == alphas.shape and np.allclose(Cs, _invert(alphas), 1e-12, 0)):
            raise ValueError(
                f"{names[0]} contradicts {names[1]}, its inverse: got {Cs} and {alphas}. Give only one of them"
            )
    if _get_penalty_name(penalty) == "none":
        explicit_Cs = Cs if alphas is None else _invert(alphas)
        # Code that passes every default has C=1.0 together with penalty=None.
        if explicit_Cs is not None and not (np.isinf(explicit_Cs).all() or explicit_Cs.tolist() == [1.0]):
            raise ValueError(f"penalty={penalty!r} contradicts {names[Cs is None]}; give only one of them")
        Cs, alphas = None, np.zeros(1)
    if Cs is not None:
        return PenaltyStrengths(Cs, _invert(Cs), True)
    alphas = np.atleast_1d(default_alphas) if alphas is None else alphas
    return PenaltyStrengths(_invert(alphas), alphas, False)


def resolve_C(penalty: str | None, C: float | None, alpha: float | None) -> tuple[float, float]:
    """C and alpha of one fit. As in scikit-learn, an explicit C overrides an alpha that has its default value."""
    for name, value in (("C", C), ("alpha", alpha)):
        validation.check_shape(name, value, (), "one number; LogisticRegressionCV takes many")
    C = None if _is_unset(C) else C
    alpha = None if C is not None and alpha == _DEFAULT_ALPHA else alpha
    strengths = _resolve_strengths(penalty, C, alpha, ("C", "alpha"), _DEFAULT_ALPHA)
    return strengths.Cs.item(), strengths.alphas.item()


def _expand_grid(name: str, grid: Any, first_exponent: int) -> Any:
    if not is_count(grid):
        return grid
    validation.check_count(name, grid)
    return np.logspace(first_exponent, -first_exponent, grid)


def resolve_C_grid(penalty: str | None, Cs: Any, alphas: Any) -> PenaltyStrengths:
    """The grid of a sweep. As in scikit-learn, explicit Cs override alphas that have their default value."""
    Cs = None if _is_unset(Cs) else Cs
    alphas = None if is_count(alphas) and alphas == _DEFAULT_GRID_SIZE else alphas
    Cs, alphas = _expand_grid("Cs", Cs, -4), _expand_grid("alphas", alphas, 4)
    return _resolve_strengths(penalty, Cs, alphas, ("Cs", "alphas"), _expand_grid("alphas", _DEFAULT_GRID_SIZE, 4))
