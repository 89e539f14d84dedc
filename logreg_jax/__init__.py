"""Fast, checkable logistic regression in JAX."""

lazy from sklearn.exceptions import ConvergenceWarning

from logreg_jax import closed_form, metrics, plots, solvers
from logreg_jax.fitting import Covariance, Fit, covariance, fit
from logreg_jax.gradcheck import check_gradient, check_gradients
from logreg_jax.inference import Bootstrap, Inference, bootstrap
from logreg_jax.losses import log_loss, squared_loss
from logreg_jax.model import Params, logits, predict, predict_log_proba, predict_proba
from logreg_jax.objectives import objective
from logreg_jax.penalties import penalty
from logreg_jax.solvers.status import Status
from logreg_jax.storage import load, save
from logreg_jax.sweeps import ExecutionPlan, SweepResult, sweep
from logreg_jax.version import __version__
lazy from logreg_jax.estimators import LogisticRegression, LogisticRegressionCV
lazy from logreg_jax.tables import TableModel, fit_table, sweep_table

__all__ = [
    "Bootstrap",
    "ConvergenceWarning",
    "Covariance",
    "ExecutionPlan",
    "Fit",
    "Inference",
    "LogisticRegression",
    "LogisticRegressionCV",
    "Params",
    "Status",
    "SweepResult",
    "TableModel",
    "__version__",
    "bootstrap",
    "check_gradient",
    "check_gradients",
    "closed_form",
    "covariance",
    "fit",
    "fit_table",
    "load",
    "log_loss",
    "logits",
    "metrics",
    "objective",
    "penalty",
    "plots",
    "predict",
    "predict_log_proba",
    "predict_proba",
    "save",
    "solvers",
    "squared_loss",
    "sweep",
    "sweep_table",
]


def __dir__() -> list[str]:
    return __all__
