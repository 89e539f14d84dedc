"""scikit-learn estimators over ``fit`` and ``sweep``."""

from logreg_jax.estimators.cross_validated import LogisticRegressionCV
from logreg_jax.estimators.single import LogisticRegression

__all__ = ["LogisticRegression", "LogisticRegressionCV"]
