"""The loss of each position of a document, beside dense attention's."""

from typing import NamedTuple

import numpy as np
import torch

from ..._profile.calibration import Doubles
from .prefill import Prefill
from .session import Session

# Tokens a call. Each query gets what it would get alone, so this only bounds the memory.
_CHUNK_TOKENS = 256
# A few of the first positions can hold much of a document's loss, so no stride may skip them.
_ALWAYS_SCORED = 32


class Losses(NamedTuple):
    """In nats, for each scored position."""

    positions: Doubles
    #: How many positions each represents.
    weights: Doubles
    nll: Doubles
    kl: Doubles

    def compute_means(self) -> dict[str, float]:
        nll, kl = np.average([self.nll, self.kl], axis=1, weights=self.weights).tolist()
        return {"nll": nll, "kl": kl}


class Scorer:
    """Holds a document's dense log-probabilities, at the positions to score and no others."""

    def __init__(
        self, ids: list[int], stride: int, document_index: int, prefill: Prefill | None = None
    ) -> None:
        """`prefill` holds the first tokens of `ids`, whose positions are not scored."""
        self._ids, self._prefill = ids, prefill
        self._start = prefill.token_count if prefill else 0
        # The offset varies by document, to avoid aliasing with a method's token groups.
        stop = len(ids) - 1
        initial = range(self._start, min(self._start + _ALWAYS_SCORED, stop))
        later = range(initial.stop + document_index % stride, stop, stride)
        self._weights = dict.fromkeys(initial, 1) | dict.fromkeys(later, stride)
        self._dense: dict[int, torch.Tensor] = {}

    def __call__(self, session: Session) -> Losses:
        """The first session must be the dense one."""
        nll: list[float] = []
        kl: list[float] = []
        if self._prefill:
            self._prefill.fill_cache(session)
        for start in range(self._start, len(self._ids), _CHUNK_TOKENS):
            ids = self._ids[start : start + _CHUNK_TOKENS]
            scored = [index for index in range(len(ids)) if start + index in self._weights]
            log_probabilities = session.run_tokens(ids, scored).log_softmax(-1)
            dense = self._dense.setdefault(start, log_probabilities)
            targets = [self._ids[start + index + 1] for index in scored]
            nll += (-log_probabilities[range(len(scored)), targets]).tolist()
            kl += (dense - log_probabilities).mul_(dense.exp()).sum(-1).tolist()
        return Losses(*np.array([list(self._weights), list(self._weights.values()), nll, kl]))
