"""From files and data frames to features, and the model that records the conversion."""

from logreg_jax.tables.api import fit_table, sweep_table
from logreg_jax.tables.model import TableModel
from logreg_jax.tables.recipe import Column, Recipe

__all__ = ["Column", "Recipe", "TableModel", "fit_table", "sweep_table"]
