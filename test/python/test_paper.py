"""The paper's two constructions."""

import numpy as np
import pytest

import contract
import readkv
import reference
from contract import (
    DIM,
    GROUP,
    KV_HEADS,
    Q_HEADS,
    create_filled_cache,
    every_target,
    generate_tokens,
)


@every_target
def test_dominant_value_takes_the_whole_budget(device, rng):
    c = reference.LLOYD.centroids[1][1]
    k = np.zeros((1, KV_HEADS, 2, DIM), np.float32)
    k[0, :, :, 0] = [[c, -c], [-c, c]]
    v = rng.uniform(-1, 1, k.shape).astype(np.float32)
    q = np.zeros((1, Q_HEADS, 1, DIM), np.float32)
    q[..., 0] = 5 / c
    cache = create_filled_cache(device, k, v, profile=contract.create_identity_profile())

    out, info = cache.attend(q, (1 / DIM, 8 / 2), scale=1, budget="head", return_info=True)

    assert info.key_depths[0, 0].tolist() == [[1] + [0] * (DIM - 1)] * KV_HEADS
    assert info.value_depths[0, 0].tolist() == [[8, 0], [0, 8]]
    for head in range(Q_HEADS):
        p, _ = reference.compute_softmax(
            q[0, head].astype(np.float64), k[0, head // GROUP], scale=1
        )
        assert np.square(out[0, head] - p @ v[0, head // GROUP]).mean() < 9.5e-5


@every_target
@pytest.mark.parametrize(("method", "count"), [(None, 1), (None, 9), (None, 16), ("paper", 16)])
def test_sparse_query_reads_its_channels_in_full(device, rng, method, count):
    k, v = generate_tokens(rng, 200)
    profile = (
        readkv.Profile.fit(k, v, method=method) if method else contract.create_identity_profile()
    )
    used = rng.permutation(DIM) < count
    rotated = rng.uniform(0.5, 2, (KV_HEADS, GROUP, DIM)) * used
    q = (rotated @ np.linalg.inv(profile.key_basis.astype(np.float64))).astype(np.float32)

    cache = create_filled_cache(device, k, v, profile=profile)
    _, info = cache.attend(q.reshape(1, Q_HEADS, 1, DIM), (2, 2), budget="head", return_info=True)

    assert info.key_depths[0, 0].tolist() == [(8 * used).tolist()] * KV_HEADS
