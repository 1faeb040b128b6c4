import numpy as np

from cellpost.kernels.counts.exponential import HIGHEST, LOWEST, exponentiate


def test_it_is_the_bounded_exponential_to_float32_precision():
    values = np.append(np.random.default_rng(0).uniform(-40, 30, 10_001), [0, np.inf, -np.inf]).astype(np.float32)
    expected = np.exp(values.clip(LOWEST, HIGHEST), dtype=np.float64)
    exponentiate(values)
    np.testing.assert_allclose(values, expected, rtol=1e-6)
