"""Metadata routing from ``LogisticRegressionCV`` to its splitter and scorer."""

from typing import Any

from sklearn import config_context, get_config
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from logreg_jax.estimators.scoring import resolve_scorer


def is_routing_enabled() -> bool:
    return get_config()["enable_metadata_routing"]


def build_router(estimator: BaseEstimator) -> MetadataRouter:
    scorer, scorer_mapping = estimator.scoring, MethodMapping().add(caller="score", callee="score")
    if scorer is None or isinstance(scorer, str):
        # A name cannot carry a request, so its scorer receives the weights that the estimator receives.
        with config_context(enable_metadata_routing=True):
            scorer = resolve_scorer(scorer).set_score_request(sample_weight=True)
    else:
        scorer_mapping.add(caller="fit", callee="score")
    return (
        MetadataRouter(owner=estimator)
        .add_self_request(estimator)
        .add(splitter=estimator.cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))
        .add(scorer=scorer, method_mapping=scorer_mapping)
    )


def route_metadata(estimator: BaseEstimator, method_name: str, params: dict[str, Any], **declared_params: Any) -> Any:
    """The routed parameters, or None if routing is disabled. ``params`` are those that the method does not declare."""
    if is_routing_enabled():
        declared_params = {name: value for name, value in declared_params.items() if value is not None}
        return process_routing(estimator, method_name, **declared_params, **params)
    if params:
        raise ValueError(
            f"Passing {', '.join(params)} to {type(estimator).__name__}.{method_name} is only supported if "
            "enable_metadata_routing=True. Set it with sklearn.set_config"
        )
    return None
