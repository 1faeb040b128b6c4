from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from merfish_runs import constant_weight, mhd4

from cellpost.kernels.merfish.calls import call_probabilities, channel, corrects, neighbours


def enumerated(words, rates):
    """Kinds by targets by sources, the last of them the zero word, summed over every possible readout."""
    readouts = np.array(list(product([False, True], repeat=words.shape[1])))
    sources = np.vstack([words, np.zeros_like(words[0])])
    chance = np.ones((len(readouts), len(sources)))
    for bit, (p0, p1) in enumerate(rates.T):
        flip = np.where(sources[:, bit], p1, p0)
        chance *= np.where(readouts[:, bit, None] != sources[:, bit], flip, 1 - flip)
    distance = (words[:, None] != readouts).sum(2)
    return np.stack([(distance == d) @ chance for d in (0, 1)])


@given(st.integers(0, 2**32 - 1), st.integers(2, 9))
def test_probabilities_match_enumeration_of_all_readouts(seed, bits):
    rng = np.random.default_rng(seed)
    words, rates = rng.random((5, bits)) < 0.5, rng.uniform(0, 0.45, (2, bits)) * (rng.random((2, bits)) < 0.9)
    target, source = np.divmod(np.arange(25), 5)
    found = call_probabilities(words, rates, source, target).reshape(2, 5, 5)
    np.testing.assert_allclose(found, enumerated(words, rates)[..., :-1], atol=1e-10)


@pytest.mark.parametrize("decoding", ["flagged", "totals", "exact"])
def test_channel_matches_enumeration_but_for_negligible_miscalls(decoding):
    words = mhd4()[::3]
    rates = np.random.default_rng(0).uniform(0.5, 1.5, (2, 16)) * [[0.04], [0.1]]
    exact = enumerated(words, rates)
    exact = {"flagged": exact, "totals": exact.sum(0, keepdims=True), "exact": exact[:1]}[decoding]
    found = channel(words, rates, decoding)
    dense = found.miscalls.toarray().reshape(exact[..., :-1].shape) + found.own[..., None] * np.eye(len(words))
    np.testing.assert_allclose(dense, exact[..., :-1], atol=5e-5)
    np.testing.assert_allclose(found.noise, exact[..., -1])
    np.testing.assert_allclose(found.dropout, 1 - exact[..., :-1].sum((0, 1)), atol=1e-3)


def test_far_miscalls_are_kept_when_rates_are_high():
    words = constant_weight(12, 4)
    rates = np.repeat([[0.065], [0.4]], 12, axis=1)
    called = enumerated(words, rates)[0, :, :-1].sum(0)
    np.testing.assert_allclose(1 - channel(words, rates, "exact").dropout, called, rtol=1e-3)


def test_neighbours_of_long_words():
    words = np.random.default_rng(0).random((900, 69)) < 0.06
    distance = (words[:, None] != words).sum(2) + 99 * np.eye(900)
    np.testing.assert_array_equal(neighbours(words, 4).toarray(), distance <= 4)


def test_correction_takes_a_distance_of_three():
    assert corrects(np.array([[1, 1, 0, 0], [0, 0, 1, 0]], bool))
    assert not corrects(np.array([[1, 1, 0, 0], [0, 1, 1, 0]], bool))
