"""The softmax of the float64 references."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def compute_softmax(logits: NDArray[Any]) -> NDArray[np.float64]:
    """Over the last axis."""
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    probabilities: NDArray[np.float64] = weights / weights.sum(axis=-1, keepdims=True)
    return probabilities
