"""What a code promises: its distances, and how often its words are miscalled or lost."""

from dataclasses import dataclass

import numpy as np

from cellpost.kernels.merfish.calls import Array, channel, distance_blocks


@dataclass(frozen=True)
class Description:
    """A code at given error rates."""

    pairs: Array
    """The number of pairs of words at each Hamming distance."""
    words: dict[str, Array]
    """For each word: its nearest neighbours, and the fate of one of its molecules."""


def describe(words: Array, rates: Array) -> Description:
    """Measure `words` (words by bits) at `rates` (p0 and p1 by bits)."""
    bits = words.shape[1]
    pairs, nearest, neighbours = np.zeros(bits + 2, np.int64), [], []
    for block in distance_blocks(words):
        distances = np.minimum(block, bits + 1).astype(np.intp)
        pairs += np.bincount(distances.ravel(), minlength=bits + 2)
        nearest.append(distances.min(axis=1))
        neighbours.append((distances == nearest[-1][:, None]).sum(axis=1))
    calls = channel(words, rates, "exact" if pairs[:3].any() else "flagged")
    return Description(
        pairs[:-1] // 2,
        {
            "weight": words.sum(axis=1, dtype=np.int32),
            "distance": np.concatenate(nearest, dtype=np.int32),
            "neighbours": np.concatenate(neighbours, dtype=np.int32),
            "exact": calls.own[0],
            "corrected": calls.own[1:].sum(axis=0),
            "miscall": calls.miscalls.sum(axis=0),
            "dropout": calls.dropout,
            "noise": calls.noise.sum(axis=0),
        },
    )
