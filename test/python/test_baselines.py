"""The methods that `readkv eval` simulates."""

import ctypes
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import contract
import readkv
import reference
from language_models import compute_relative_error, torch
from readkv._tools.eval import baselines, codes
from readkv._tools.eval.fixed_keys import FixedKeys
from readkv.transformers import DenseStore, Logits, dense_attention

pytestmark = pytest.mark.torch

STORES = {
    "kivi": partial(baselines.Kivi, bits=2),
    "sparq": partial(baselines.SparQ, channels=16, tokens=8),
    "turboquant": partial(baselines.create_turboquant_store, bits=4),
    "q4_0": partial(baselines.create_ggml_store, bits=4),
}
UNUSUAL = Logits(scale=0.2, window=140, softcap=3.0, sinks=torch.tensor([0.0, 1, 2, 3]))


def generate_activations(tokens, dim=64):
    rng = torch.Generator().manual_seed(0)
    return [torch.randn(1, heads, tokens, dim, generator=rng) for heads in (4, 2, 2)]


def run_store(create_store, q, k, v, chunk, logits=None):
    store, outputs, logits = create_store(k, v), [], logits or Logits()
    for queries, keys, values in zip(*(x.split(chunk, 2) for x in (q, k, v)), strict=True):
        store.append(keys, values, None)
        outputs.append(store.attend(queries, logits, False))
        if logits.window:
            store.drop([max(store.lengths[0] - logits.window + 1, 0)])
    return torch.cat(outputs, 2), store


@pytest.mark.parametrize("logits", [Logits(), UNUSUAL], ids=["plain", "unusual"])
@pytest.mark.parametrize("name", STORES)
def test_batched_queries_match_stepwise_decoding(name, logits):
    inputs = generate_activations(170)
    (at_once, store), (stepwise, stepwise_store) = (
        run_store(STORES[name], *inputs, chunk, logits) for chunk in (170, 1)
    )
    assert compute_relative_error(at_once, stepwise) < 1e-5
    assert compute_relative_error(at_once, dense_attention(*inputs, logits)) > 0.01
    assert (store.bits_read, store.nbytes) == (stepwise_store.bits_read, stepwise_store.nbytes)


@pytest.mark.parametrize(("name", "exact_tokens"), [("kivi", 128), ("sparq", 9)])
def test_first_tokens_are_exact(name, exact_tokens):
    inputs = generate_activations(130)
    difference = run_store(STORES[name], *inputs, 130, UNUSUAL)[0] - dense_attention(
        *inputs, UNUSUAL
    )
    assert (difference.abs().amax((0, 1, 3)) > 1e-4).nonzero()[0] == exact_tokens


def test_kivi_codes_keys_along_tokens_and_values_along_channels():
    q, k, v = generate_activations(200)
    output, _ = run_store(STORES["kivi"], q, k, v, 200)
    for start in range(0, 128, 32):
        group = k[:, :, start : start + 32]
        group[:] = codes.round_to_min_max(group.mT, 2).mT
    for group in v[:, :, : 200 - 128].split(32, 3):
        group[:] = codes.round_to_min_max(group, 2)
    assert (
        compute_relative_error(output[:, :, -1:], dense_attention(q[:, :, -1:], k, v, Logits()))
        < 1e-5
    )
    assert codes.round_to_min_max(torch.tensor([1, 1.9, 2.6, 4]), 2).tolist() == [1, 2, 3, 4]


def test_sparq_follows_its_three_steps():
    q, k, v = generate_activations(50)
    output, store = run_store(STORES["sparq"], q, k, v, 50)
    queries, keys, values = q[0, :2, -1], k[0, 0], v[0, 0]
    channels = queries.abs().sum(0).topk(16).indices
    temperatures = (64 * queries[:, channels].abs().sum(1) / queries.abs().sum(1)).sqrt()
    estimates = (queries[:, channels] @ keys[:, channels].T / temperatures[:, None]).softmax(1)
    tokens = [*estimates.sum(0)[:47].topk(6).indices.tolist(), 47, 48, 49]
    selected_weight = estimates[:, tokens].sum(1, keepdim=True)
    exact = (queries @ keys[tokens].T / 8).softmax(1) @ values[tokens]
    assert (
        compute_relative_error(
            output[0, :2, -1], selected_weight * exact + (1 - selected_weight) * values.mean(0)
        )
        < 1e-5
    )
    scalars = sum(16 * n + 128 * min(n, 9) + 64 for n in range(1, 51))
    assert store.bits_read == pytest.approx(16 * scalars / sum(128 * n for n in range(1, 51)))


@pytest.mark.parametrize(
    ("create_store", "read", "stored"),
    [
        (partial(baselines.Kivi, bits=4), 37.6, 35.5),
        (partial(baselines.Kivi, bits=2), 26.2, 23.8),
        (STORES["turboquant"], 100 * 4.19 / 16, 100 * 4.19 / 16),
    ],
)
def test_costs_are_the_papers_percentages_of_dense(create_store, read, stored):
    q, k, v = (x[:, :1] for x in generate_activations(2048, 128))
    _, store = run_store(create_store, q, k, v, 512)
    assert 100 * store.bits_read / 16 == pytest.approx(read, abs=0.06)
    assert 100 * store.nbytes / (4 * k.numel()) == pytest.approx(stored, abs=0.06)


def test_fp8_rounds_to_e4m3_and_saturates():
    inputs = torch.tensor([1.06, 1.07, 17, 2**-9, 2**-11, 448, 470, -1e9])
    assert codes.round_to_fp8(inputs).tolist() == [1, 1.125, 16, 2**-9, 0, 448, 448, -448]
    q, k, v = generate_activations(20)
    output, store = run_store(baselines.create_fp8_store, q, k, v, 8)
    rounded = (x.to(torch.float8_e4m3fn).float() for x in (k, v))
    assert compute_relative_error(output, dense_attention(q, *rounded, Logits())) < 1e-5
    assert (store.bits_read, store.nbytes) == (8, k.numel() + v.numel())


def test_turboquant_keys_keep_their_norm_and_have_lloyd_max_error():
    _, k, _ = generate_activations(512)
    k[..., 0] *= 10  # The rotation must spread this.
    dequantized = codes.round_to_rotated_lloyd_max(k, 4)
    torch.testing.assert_close(dequantized.norm(dim=-1), k.norm(dim=-1), rtol=1e-3, atol=0)
    assert 0.006 < compute_relative_error(dequantized, k) ** 2 < 0.0105
    assert codes.compute_lloyd_max_levels(2)[2:].tolist() == pytest.approx(
        [0.4528, 1.5104], abs=1e-4
    )


@pytest.mark.parametrize("name", ["q4_0", "q8_0"])
def test_ggml_codes_are_those_of_ggml_itself(name):
    path = Path(sys.prefix, "lib/libggml-base.so")
    if not path.exists():
        pytest.skip("needs llama.cpp in this environment")
    library, x = ctypes.CDLL(path), generate_activations(16)[1]
    x[0, 0, 0] = 0
    blocks, expected = torch.empty_like(x), torch.empty_like(x)
    for function, *arrays in [
        (f"quantize_row_{name}_ref", x, blocks),
        (f"dequantize_row_{name}", blocks, expected),
    ]:
        pointers = (ctypes.c_void_p(array.data_ptr()) for array in arrays)
        getattr(library, function)(*pointers, ctypes.c_int64(x.numel()))
    assert torch.equal(getattr(codes, f"round_to_{name}")(x), expected)


def test_fixed_keys_are_truncated_to_the_optimal_depths_for_the_mean_weights(rng):
    _, k, v = generate_activations(40)
    profile, weights = readkv.Profile.fit(k, v, method="paper"), rng.lognormal(0, 3, (2, 64))
    store = FixedKeys(DenseStore(k, v), profile, weights.tolist(), (3, 1))
    for chunk in zip(k.split(25, 2), v.split(25, 2), strict=True):
        store.append(*chunk, None)
    coded, _ = contract.recover_codes(
        contract.create_filled_cache("cpu", k.numpy(), v.numpy(), profile=profile)
    )
    for head in range(2):
        expected = coded.dequantize_tokens(
            0, head, slice(40), reference.LLOYD.choose_depths(weights[head], 3 * 64)
        )
        np.testing.assert_allclose(store.rows[0][0][0, head], expected, atol=1e-4)
    assert store.bits_read == 2
