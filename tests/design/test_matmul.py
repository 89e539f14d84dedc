"""Matrix products at reduced precision."""

import jax.numpy as jnp
import pytest

from logreg_jax import design


@pytest.mark.parametrize(("precision", "mantissa_bits"), [("bfloat16", 7), ("tensorfloat32", 10)])
def test_matmul_rounds_factors_to_the_mantissa_bits_of_the_precision(precision, mantissa_bits):
    factors = jnp.diag(jnp.tile(jnp.array([1 + 2.0**-mantissa_bits, 1 + 2.0 ** -(mantissa_bits + 2)]), 32))
    assert design.matmul(factors, jnp.eye(64), precision).diagonal()[:2].tolist() == [1 + 2.0**-mantissa_bits, 1]
