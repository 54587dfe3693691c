"""What every kernel must return, checked against the reference, and inputs to check it on."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import readkv
import reference
from foreign import as_numpy, round_to_dtype, to_typed_array

ACTIVATIONS_PATH = Path(__file__).parents[2] / "examples/smollm2/activations.safetensors"
RATES = [(4, 4), (3, 1), (5.5, 2.5), (8, 8)]
DTYPES = ["float32", "float16", "bfloat16"]
# Most tests use one geometry, as each new one costs a compile.
KV_HEADS, GROUP, DIM = 2, 4, 64
Q_HEADS = KV_HEADS * GROUP
#: Over fewer queries, the code's own error can be small by chance.
MIN_QUERY_COUNT = 64

every_target = pytest.mark.parametrize(
    "device", ["cpu", "cpu-x86-64", "cpu-haswell", "cuda"], indirect=True
)
every_code = pytest.mark.parametrize("code", reference.CODES)
every_budget = pytest.mark.parametrize("budget", ["split", "head", "pooled"])
#: The defaults, which run in one pass, and the paper's code and budget, which run in several.
default_and_paper_options = pytest.mark.parametrize(
    ("code", "budget"), [("uniform", "split"), ("lloyd", "head")]
)


def generate_normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def generate_tokens(rng, length, batch=1, kv_heads=KV_HEADS, dim=DIM, value_dim=None):
    """Keys and values whose norms differ from token to token."""
    k, v = generate_normal(rng, 2, batch, kv_heads, length, max(dim, value_dim or dim))
    key_norms, value_norms = np.exp(generate_normal(rng, 2, batch, kv_heads, length, 1) / 4)
    return k[..., :dim] * key_norms, v[..., : value_dim or dim] * value_norms


def generate_tied_tokens(rng, length, batch=1):
    """Equal tokens have equal weights, so the allocation must break ties."""
    choice = rng.integers(0, 40, length)
    return [x[:, :, choice] for x in generate_tokens(rng, 40, batch)]


def generate_queries(rng, batch=1, q_heads=Q_HEADS, count=None, dim=DIM):
    """Queries that give logits of deviation about 2. By default, enough to check the contract."""
    count = math.ceil(MIN_QUERY_COUNT / (batch * q_heads)) if count is None else count
    return 2 * generate_normal(rng, batch, q_heads, count, dim)


def create_filled_cache(device, k, v, **options):
    batch, kv_heads, _, dim = k.shape
    cache = readkv.Cache(kv_heads, dim, batch, device=device, value_dim=v.shape[3], **options)
    cache.append(k, v)
    return cache


def create_identity_profile(kv_heads=KV_HEADS, dim=DIM, token_scales=False):
    mean, basis = np.zeros((kv_heads, dim)), np.tile(np.eye(dim), (kv_heads, 1, 1))
    return readkv.Profile(mean, basis, mean, basis, token_scales)


def attend_with_info(cache, q, read_bits, **options):
    """The output and all of the info, as NumPy arrays."""
    out, info = cache.attend(q, read_bits, return_info=True, **options)
    return [as_numpy(part) for part in (out, info.lse, info.key_depths, info.value_depths)]


def assert_same_bits(first, second):
    for a, b in zip(first, second, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{b.itemsize}"))


def assert_close(out, expected):
    """As close as a read of eight bits comes to attention over the dequantized tokens."""
    assert np.linalg.norm(out - expected) <= np.linalg.norm(expected) / 200


def repeat_for_query_heads(x):
    return np.repeat(x, GROUP, axis=1)


def recover_codes(cache):
    """The codes and scales of the keys and of the values, recovered from their dequantized values.

    One bit dequantizes to s times a constant, which gives s. test_append.py checks that they are
    what the reference would store.
    """
    profile, code = cache.profile, reference.CODES[cache.code]
    sides = (profile.key_mean, profile.key_basis), (profile.value_mean, profile.value_basis)
    coded = []
    for one_bit, full, side in zip(cache.dequantize(1), cache.dequantize(), sides, strict=True):
        scales = np.ones(as_numpy(full).shape[:3])
        if profile.token_scales:
            sizes = np.abs(reference.to_basis(as_numpy(one_bit), *side)).mean(axis=-1)
            scales *= reference.round_to_bfloat16(sizes / code.centroids[1][1])
        coded.append(reference.StoredCodes.from_vectors(as_numpy(full), *side, scales, code))
    return coded


def check_depths(code, weights, depths, rate, max_depth, near_optimal, min_depth=0, paired=False):
    budget, digit = math.floor(rate * len(weights)), code.digit_bits
    assert depths.min() >= min_depth
    assert (depths <= max_depth).all()
    assert not (depths % digit).any(), "a depth is not a whole number of digits"
    spent = int(depths.sum())
    assert spent <= budget, "the budget is exceeded"
    # One digit cannot refine a pair, and the uniform code may always leave one.
    unspent_digits = int(paired or code is reference.UNIFORM)
    if spent // digit < budget // digit - unspent_digits:
        is_complete = (depths == max_depth)[weights > 1.1e-12 * weights.max()]
        assert is_complete.all(), f"only {spent} of {budget} bits are used"
    if near_optimal:
        ideal = code.choose_depths(weights, budget - paired * digit, max_depth, min_depth)
        best, reached = (code.compute_objective(weights, each) for each in (ideal, depths))
        assert reached <= 1.01 * best, (
            f"{len(weights)} items at {rate}: {reached / best} of the best"
        )


def average_pair_weights(weights, depths, positions):
    """Checks that positions 2k and 2k + 1 have one depth, and gives them their mean weight."""
    _, pair = np.unique(positions // 2, return_inverse=True)
    assert (np.diff(depths)[np.diff(pair) == 0] == 0).all(), "a pair has two depths"
    return (np.bincount(pair, weights) / np.bincount(pair))[pair]


def check_budgets(code, parts, rate, max_depth, reader, budget, are_values):
    """`parts` has the weights and depths of each KV head of one query, or of each split of each."""
    if reader == "full":
        assert all((depths == max_depth).all() for _, depths in parts)
        return
    if budget == "pooled":
        parts = [tuple(map(np.concatenate, zip(*parts, strict=True)))]
        max_depth = np.resize(max_depth, len(parts[0][0]))
    restricted = reader == "restricted"
    for weights, depths in parts:
        if len(weights):
            near_optimal = not are_values or len(weights) >= 128
            min_depth, paired = restricted * code.digit_bits, restricted and are_values
            check_depths(code, weights, depths, rate, max_depth, near_optimal, min_depth, paired)


def get_split_tokens(cache):
    """That of the kernel which the cache last attended with."""
    plans = [plan["kernels"] for plan in cache._describe_plans()]
    return [kernels["attend"] for kernels in plans if "attend" in kernels][-1]["split_tokens"]


def get_starts(cache):
    """The position of each sequence's oldest token within its first page."""
    starts = cache._get_page_view().starts
    return [0] * cache.batch if starts is None else cache._device.download(starts, 0).numpy()


def partition_span(positions, budget, page_tokens, split_tokens):
    """Masks over a span's token positions, one for each value budget of a KV head."""
    if budget != "split" or not len(positions):
        return [np.ones(len(positions), bool)]
    splits = reference.assign_splits(positions, page_tokens, split_tokens)
    return [splits == split for split in range(splits.max() + 1)]


@dataclass
class Outputs:
    """One quantity from the kernel, the reference at its depths, and exact attention."""

    kernel: np.ndarray
    ref: np.ndarray
    exact: np.ndarray

    @classmethod
    def from_kernel(cls, kernel):
        return cls(kernel.astype(np.float64), np.zeros(kernel.shape), np.zeros(kernel.shape))

    def check_arithmetic(self, name, floor):
        difference = float(np.linalg.norm(self.kernel - self.ref))
        allowed = float(np.linalg.norm(self.ref - self.exact) / 3 + floor)
        assert difference <= allowed, f"the arithmetic of {name} is too coarse"

    def compute_error(self):
        return np.linalg.norm(self.kernel - self.exact) / np.linalg.norm(self.exact)


def get_stored_key_depths(cache):
    if cache.stored_bits[0] % 1:
        return reference.get_compact_key_depths(cache.head_dim)
    return np.full(cache.head_dim, cache.stored_bits[0])


def count_recent_keys(cache, span, rate, recent=0, budget="split", **_):
    """How many of the span's latest keys are read whole, and the rate that is left for the rest."""
    channels = cache.head_dim * (cache.kv_heads if budget == "pooled" else 1)
    tokens, cost = span.stop - span.start, int(cache.stored_bits[0] * channels)
    total = math.floor(rate * channels) * max(tokens, 0)
    recent_count = min(recent, total // 6 // cost)
    if not recent_count:
        return 0, rate
    return recent_count, ((total - recent_count * cost) // (tokens - recent_count) + 0.5) / channels


def check_attend(
    cache,
    k,
    v,
    q,
    read_bits,
    *,
    dtype="float32",
    coded=None,
    has_standard_allocation=False,
    **options,
):
    """Attends, checks arithmetic, budgets and allocations, and returns the Outputs.

    `k` and `v` are what the cache holds, and may run past the end of a sequence. `coded` avoids a
    call of `recover_codes`. With a depth rule, budgets and allocations are checked only if
    `has_standard_allocation`.
    """
    q = round_to_dtype(q, dtype)
    out, info = cache.attend(to_typed_array(q, dtype), read_bits, return_info=True, **options)
    out, lse, key_depths, value_depths, bits_read = map(
        as_numpy, (out, info.lse, info.key_depths, info.value_depths, info.bits_read)
    )
    keys, values = coded or recover_codes(cache)
    batch, q_heads, count, dim = q.shape
    assert batch * q_heads * count >= MIN_QUERY_COUNT, "this test needs more queries"
    lengths, group = cache.lengths, q_heads // cache.kv_heads
    assert key_depths.shape == (batch, count, cache.kv_heads, dim)
    assert value_depths.shape == (batch, count, cache.kv_heads, max(lengths))
    reader = "full" if read_bits is None else options.get("reader", "adaptive")
    reader = "tolerance" if "tolerance" in options else reader
    page_key_depths, stored_key_depths = (
        as_numpy(info.page_key_depths),
        get_stored_key_depths(cache),
    )
    assert (page_key_depths <= stored_key_depths).all()
    rates = info.read_bits or (0, 0)
    code, budget = reference.CODES[cache.code], options.get("budget", "split")
    split_tokens = get_split_tokens(cache)
    visibility = options.get("window"), options.get("causal", True)
    sinks, alibi, mask = (options.get(name) for name in ("sinks", "alibi", "mask"))
    mask = np.broadcast_to(True if mask is None else mask, (*q.shape[:3], max(lengths)))
    starts = get_starts(cache)  # Pairs and pages keep their positions when tokens are dropped.
    outs, lses = Outputs.from_kernel(out), Outputs.from_kernel(lse)

    for sequence, index in np.ndindex(batch, count):
        span = reference.get_visible_span(lengths[sequence], count, index, *visibility)
        distances = np.abs(np.arange(lengths[sequence])[span] - (lengths[sequence] - count + index))
        positions = starts[sequence] + np.arange(lengths[sequence])[span]
        partition = partition_span(positions, budget, cache.page_tokens, split_tokens)
        reads = [], []
        recent_count, key_rate = count_recent_keys(cache, span, rates[0], **options)
        for head in range(cache.kv_heads):
            position = (sequence, heads := slice(head * group, (head + 1) * group), index)
            channel_depths, token_depths = (
                key_depths[sequence, index, head],
                value_depths[sequence, index, head],
            )
            head_mask = mask[position][:, span]
            seen = head_mask.any(axis=0) | (reader == "full")
            depths = token_depths[span][seen]
            assert token_depths.sum() == depths.sum(), "a token outside the span was read"

            query = q[position].astype(np.float64)
            slopes = 0 if alibi is None else alibi[heads, None]
            scaling = options.get("scale"), options.get("softcap")
            bias = np.where(head_mask, -slopes * distances, -np.inf)
            logits = *scaling, None if sinks is None else sinks[heads], bias
            p, lses.exact[position] = reference.compute_softmax(
                query, k[sequence, head, span], *logits
            )
            outs.exact[position] = p @ v[sequence, head, span]
            scalar_depths = page_key_depths[sequence, index, head, positions // cache.page_tokens]
            assert (scalar_depths >= channel_depths).all()
            dequantized = keys.dequantize_tokens(sequence, head, span, scalar_depths)
            if recent_count:
                latest = slice(span.stop - recent_count, span.stop)
                dequantized[-recent_count:] = keys.dequantize_tokens(
                    sequence, head, latest, stored_key_depths
                )
            p, lses.ref[position] = reference.compute_softmax(query, dequantized, *logits)
            outs.ref[position] = p @ values.dequantize_tokens(
                sequence, head, span, token_depths[span, None]
            )
            assert (out[position][~head_mask.any(axis=1)] == 0).all(), (
                "a head that sees nothing is not 0"
            )

            if seen.any():
                extra = (
                    (cache.stored_bits[0] - channel_depths.mean()) * recent_count / len(distances)
                )
                means = scalar_depths.mean() + extra, depths.mean()
                assert np.abs(bits_read[sequence, index, head] - means).max() < 1e-4
            if reader == "tolerance":
                assert (scalar_depths[-16:] == stored_key_depths).all(), (
                    "an anchor is not read whole"
                )
                continue
            reads[0].append(
                (reference.compute_key_weights(query, keys.basis[head]), channel_depths)
            )
            for members in partition:
                if budget == "split":  # The split's own softmax, without sinks.
                    p, _ = reference.compute_softmax(
                        query, dequantized[members], *scaling, None, bias[:, members]
                    )
                weights = reference.compute_value_weights(
                    p, values.scales[sequence, head, span][members]
                )
                weights, visible_depths = weights[seen[members]], depths[members[seen]]
                if reader == "restricted" and len(visible_depths):
                    weights = average_pair_weights(weights, visible_depths, positions[members])
                reads[1].append((weights, visible_depths))
        is_allocated = has_standard_allocation or "depth_rule" not in options
        if span.stop > 0 and reader != "tolerance" and is_allocated:
            for side, read in enumerate(reads):
                limits = (key_rate, rates[1])[side], (stored_key_depths, cache.stored_bits[1])[side]
                check_budgets(code, read, *limits, reader, budget, side == 1)

    empty = lses.ref == -np.inf
    assert ((lse == -np.inf) == empty).all()
    lses.kernel[empty] = lses.ref[empty] = lses.exact[empty] = 0
    outs.check_arithmetic(f"the output at {read_bits}", np.linalg.norm(outs.ref) / 256)
    # An error of 1/256 in a log-sum-exp is that fraction of the output after a merge.
    lses.check_arithmetic(
        f"the log-sum-exp at {read_bits}",
        math.sqrt(lse.size) / 256 + 1e-6 * np.linalg.norm(lses.ref),
    )
    return outs


def check_stored_codes(cache, k, v):
    sides = zip(recover_codes(cache), (k, v), cache.stored_bits, strict=True)
    for side, (coded, x, bits) in enumerate(sides):
        z = reference.to_basis(x, coded.mean, coded.basis)
        if cache.code == "uniform":  # The largest magnitude, rounded up to bfloat16.
            ratios = coded.scales / np.abs(z).max(-1)
            assert 1 - 1e-5 <= ratios.min() <= ratios.max() <= 1 + 2**-7 + 1e-5
        elif cache.profile.token_scales:
            np.testing.assert_allclose(coded.scales, np.sqrt(np.square(z).mean(-1)), rtol=2**-7)
        z /= coded.scales[..., None]
        # float32 may put a number that is within its rounding of an edge on the other side.
        cells = coded.codes.astype(int) >> (8 - bits)
        assert (coded.code.edges[bits][cells] - 1e-4 <= z).all()
        assert (z <= coded.code.edges[bits][cells + 1] + 1e-4).all()

        for depth in range(max(cache.stored_bits) + 1):
            dequantized = as_numpy(cache.dequantize(depth)[side])
            assert dequantized.dtype == np.float32
            np.testing.assert_allclose(
                dequantized, coded.dequantize_all(min(depth, bits)), atol=1e-4
            )


def create_rope_tables(positions, channels, interleaved=False, base=1e4):
    """cos and sin, [batch, tokens, channels]."""
    angles = positions[..., None] * base ** -np.linspace(0, 1, channels // 2, endpoint=False)
    angles = np.repeat(angles, 2, axis=-1) if interleaved else np.tile(angles, 2)
    return np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
