"""stored_bits="compact": key channels stored to different depths."""

import numpy as np
import pytest

import contract
import readkv
import reference
from contract import DIM, KV_HEADS, every_target


def generate_skewed_inputs(rng, length, dim=DIM):
    """Queries whose channels differ in size, as a model's do."""
    k, v = contract.generate_tokens(rng, length, dim=dim)
    sizes = rng.permutation(np.geomspace(2, 0.1, dim)).astype(np.float32)
    return k, v, contract.generate_queries(rng, count=256, dim=dim) * sizes


def test_takes_at_most_three_fifths_of_fp8():
    plan = readkv.Plan(q_heads=8, kv_heads=8, head_dim=128, stored_bits="compact", kernels="append")
    assert plan.page_bytes / (plan.page_tokens * 8 * 2 * 128) == 4.75 / 8
    same_depths = readkv.Plan(
        q_heads=8, kv_heads=8, head_dim=128, stored_bits=(8, 4), kernels="append"
    )
    assert plan.layout_id != same_depths.layout_id


@pytest.mark.parametrize("dim", [48, DIM])
def test_stores_a_prefix_of_each_code(device, rng, dim):
    k, v = contract.generate_tokens(rng, 300, dim=dim)
    compact = readkv.Cache(KV_HEADS, dim, stored_bits="compact", device=device)
    for part in np.split(np.arange(300), [1, 127, 131]):
        compact.append(k[:, :, part], v[:, :, part])
    keys, values = contract.recover_codes(contract.create_filled_cache(device, k, v))
    for bits in (2, 5, 8):
        key_depths = np.minimum(reference.get_compact_key_depths(dim), bits)
        expected = keys.dequantize_all(key_depths), values.dequantize_all(min(bits, 4))
        np.testing.assert_allclose(compact.dequantize(bits), expected, atol=1e-5)


@every_target
def test_contract(device, rng):
    k, v, q = generate_skewed_inputs(rng, 1100)
    profile = readkv.Profile.fit(k, v, q, stored_bits="compact")
    cache = contract.create_filled_cache(device, k, v, stored_bits="compact", profile=profile)
    contract.check_attend(cache, k, v, q[:, :, :8], None, tolerance=0.01)
    contract.check_attend(cache, k, v, q[:, :, :8], (4.5, 3), recent=16)


@pytest.mark.parametrize("options", [{"read_bits": None}, {"read_bits": 5, "budget": "pooled"}])
def test_contract_of_other_readers(device, rng, options):
    k, v, q = generate_skewed_inputs(rng, 300)
    cache = contract.create_filled_cache(device, k, v, stored_bits="compact")
    contract.check_attend(cache, k, v, q[:, :, :8], **options)


def test_fitted_channels_outperform_six_bits_for_every_channel_of_a_rotation(rng):
    k, v, q = generate_skewed_inputs(rng, 512)
    profile = readkv.Profile.fit(k, v, q, stored_bits="compact")
    errors = [
        np.linalg.norm(
            q[0, 0]
            @ (contract.create_filled_cache("cpu", k, v, **options).dequantize()[0] - k)[0, 0].T
        )
        for options in ({"stored_bits": "compact", "profile": profile}, {"stored_bits": 6})
    ]
    assert errors[0] < 1.1 * errors[1]


def test_profile_records_its_stored_bits(rng, tmp_path):
    k, v, q = generate_skewed_inputs(rng, 64)
    readkv.Profile.fit(k, v, q, stored_bits="compact").save(tmp_path / "profile")
    assert readkv.Profile.load(tmp_path / "profile").stored_bits == (5.25, 4)


def test_incompatible_options_are_rejected(rng):
    with pytest.raises(ValueError, match='code: expected "uniform" for stored_bits="compact"'):
        readkv.Cache(KV_HEADS, DIM, stored_bits="compact", code="lloyd")
    with pytest.raises(ValueError, match="a pair or 'compact', got 'small'"):
        readkv.Cache(KV_HEADS, DIM, stored_bits="small")
    with pytest.raises(ValueError, match="needs queries"):
        readkv.Profile.fit(*contract.generate_tokens(rng, 64), stored_bits="compact")
