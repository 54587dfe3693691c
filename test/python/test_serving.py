"""Plan as a server calls it: slots, packed queries, shared and freed pages, bounded workspace."""

import numpy as np
import pytest

import contract
import readkv
from contract import (
    DIM,
    KV_HEADS,
    Q_HEADS,
    assert_same_bits,
    attend_with_info,
    create_filled_cache,
    create_rope_tables,
    generate_queries,
    generate_tokens,
)
from engine import Engine, create_page_table, get_page_size

GEOMETRY = {"q_heads": Q_HEADS, "kv_heads": KV_HEADS, "head_dim": DIM}


def to_token_major(x):
    """[batch, heads, tokens, dim] as a server's [batch * tokens, heads, dim]."""
    return x.swapaxes(1, 2).reshape(-1, x.shape[1], x.shape[3]).copy()


@pytest.mark.parametrize(
    ("code", "run"), [("uniform", 1), ("uniform", 7), ("uniform", 600), ("lloyd", 7)]
)
def test_append_by_slots_equals_a_plain_append(device, rng, code, run):
    length = 600 if run > 1 else 70
    (k, v), q = generate_tokens(rng, length, batch=2), generate_queries(rng, 2)
    engine = Engine(device, create_page_table(rng, 2, 600), fill=0xFF, slots=True, code=code)
    runs = np.arange((2 * length // run + 3) * run).reshape(-1, run)
    order = rng.permutation(runs).ravel()
    skipped = order >= 2 * length
    order[skipped] = 0
    slots = np.where(skipped, -1, engine.compute_slots(*np.divmod(order, length)))
    new = [np.where(skipped[:, None, None], np.nan, to_token_major(x)[order]) for x in (k, v)]

    pages_alone = engine.plan.bind(engine.pages)
    for part in np.array_split(np.arange(len(order)), 2):
        keys, values, mapping = (engine.to_device(x[part]) for x in (*new, slots))
        engine.plan.append(pages_alone, keys, values, slots=mapping)

    engine.lengths.write(length)
    assert_same_bits(
        engine.attend(q, 8), attend_with_info(create_filled_cache(device, k, v, code=code), q, 8)
    )


def test_slots_with_rope(device, rng):
    (k, v), q, rope = (
        generate_tokens(rng, 40),
        generate_queries(rng),
        create_rope_tables(np.arange(40)[None], DIM),
    )
    expected = readkv.Cache(KV_HEADS, DIM, device=device)
    expected.append(k, v, rope=rope)
    engine = Engine(device, [[1]], slots=True, rope=True)
    order = rng.permutation(40)
    engine.plan.append(
        engine.cache,
        *(engine.to_device(to_token_major(x)[order]) for x in (k, v)),
        slots=engine.to_device(engine.compute_slots(0, order)),
        rope=[engine.to_device(table[0, order]) for table in rope],
    )
    engine.lengths.write(40)
    assert_same_bits(engine.attend(q, 8), attend_with_info(expected, q, 8))


def test_slot_outside_the_page_pool_is_rejected_or_skipped(device, rng):
    engine = Engine(device, [[0]], slots=True)
    new = [engine.to_device(x) for x in generate_tokens(rng, 2)]
    slots = engine.to_device(np.array([[engine.plan.page_tokens, 2**32]]))
    if device == "cpu":
        with pytest.raises(ValueError, match="slots"):
            engine.plan.append(engine.cache, *new, slots=slots)
    else:
        engine.plan.append(engine.cache, *new, slots=slots)
    assert not engine.pages.read().any()


@pytest.mark.parametrize(
    ("variant", "read_bits"), [({}, (3, 1)), ({"budget": "pooled"}, 3), ({"reader": "full"}, None)]
)
@pytest.mark.parametrize("options", [{}, {"causal": False, "window": 40}], ids="+".join)
def test_packed_queries_equal_their_sequences_alone(device, rng, variant, read_bits, options):
    lengths, counts = np.int32([600, 5, 0, 300, 9]), [1, 5, 0, 3, 0]
    k, v = generate_tokens(rng, 600, batch=5)
    engine = Engine(device, create_page_table(rng, 5, 600), **variant)
    engine.append(k, v, counts=lengths)
    starts = np.cumsum([0, *counts], dtype=np.int32)
    q = generate_queries(rng, count=starts[-1] + 2)  # The last two pad the batch.
    packed = to_token_major(q)
    out = engine.to_device(np.full_like(packed, np.nan))
    lse = engine.to_device(np.full(q.shape[1:3], np.nan, np.float32))

    engine.plan.attend(
        engine.cache,
        engine.to_device(packed),
        out,
        read_bits,
        query_starts=engine.to_device(starts),
        total_tokens=int(lengths @ counts),
        lse=lse,
        **options,
    )

    out, lse = out.read().swapaxes(0, 1)[None], lse.read()[None]
    for sequence in np.flatnonzero(counts):
        own = np.s_[:, :, starts[sequence] : starts[sequence + 1]]
        alone = create_filled_cache(
            device, *(x[sequence : sequence + 1, :, -lengths[sequence] :] for x in (k, v))
        )
        expected = attend_with_info(alone, q[own], read_bits, **variant, **options)
        assert_same_bits([out[own], lse[own]], expected[:2])
    assert (out[:, :, -2:] == 0).all()
    assert (lse[:, :, -2:] == -np.inf).all()


def test_sequences_share_prefix_pages(device, rng):
    size, _ = get_page_size(device)
    (k, v), q = generate_tokens(rng, size + 30, batch=2), generate_queries(rng, 2)
    k[1, :, :size], v[1, :, :size] = k[0, :, :size], v[0, :, :size]
    engine = Engine(device, [[2, 0], [2, 1]])
    engine.append(k[:, :, :size], v[:, :, :size], counts=np.int32([size, 0]))
    engine.lengths.write(size)
    engine.append(k[:, :, size:], v[:, :, size:])
    assert_same_bits(engine.attend(q, 4), attend_with_info(create_filled_cache(device, k, v), q, 4))


@pytest.mark.parametrize("by", ["window", "starts"])
def test_pages_outside_the_span_may_be_freed(device, rng, by):
    (k, v), q = generate_tokens(rng, 1100), generate_queries(rng, count=1)
    expected = attend_with_info(create_filled_cache(device, k, v), q, 4, window=50)
    engine = Engine(device, [range(9)])
    engine.append(k, v)
    engine.table.write(np.where(np.arange(9) < 1050 // engine.plan.page_tokens, -1, range(9)))
    engine.starts.write(1050 if by == "starts" else 0)
    assert_same_bits(engine.attend(q, 4, window=50 if by == "window" else None), expected)


def test_plan_takes_masks_and_slopes(device, rng):
    (k, v), q = generate_tokens(rng, 100), generate_queries(rng, count=9)
    mask, alibi = rng.random((9, 100)) < 0.5, contract.generate_normal(rng, Q_HEADS) / 20
    engine = Engine(device, [[0]], reader="full", query_block=16, mask=True)
    engine.append(k, v)
    expected = attend_with_info(create_filled_cache(device, k, v), q, None, mask=mask, alibi=alibi)
    assert_same_bits(engine.attend(q, None, mask=mask, alibi=alibi), expected)
    with pytest.raises(ValueError, match="mask"):
        engine.attend(q, None)


@pytest.mark.parametrize("limit", [None, 200_000], ids=["one-chunk", "several-chunks"])
def test_with_head_budgets_workspace_follows_the_tokens_in_use(rng, limit):
    lengths = np.int32([5000, 3, 0, 1025, *[40] * 12])
    (k, v), q = generate_tokens(rng, 5000), generate_queries(rng, 16, count=1)
    engine = Engine("cuda", [range(40)] * 16, workspace_limit=limit, budget="head")
    engine.append_to_first_sequence(k, v)
    engine.lengths.write(lengths)
    total = int(lengths.sum())
    size = engine.plan.workspace_size(16, 1, 40, ["attend"], total_tokens=total)
    assert size <= (limit or engine.plan.workspace_size(16, 1, 40, ["attend"]) * 2 / 3)
    bounded = engine.attend(q, 3, total_tokens=total, workspace=engine.plan.allocate(size))
    assert_same_bits(bounded, engine.attend(q, 3))


@pytest.mark.parametrize("reader", ["adaptive", "full"])
def test_gpu_workspace_does_not_depend_on_the_table_width(rng, reader):
    (k, v), q = generate_tokens(rng, 2100), generate_queries(rng, 3, count=1)
    results = []
    for width in (17, 8192):
        engine = Engine("cuda", [[*range(17), *[-1] * (width - 17)]] * 3, reader=reader)
        engine.append_to_first_sequence(k, v)
        engine.lengths.write([2100, 0, 130])
        size = engine.plan.workspace_size(3, 1, 17, ["attend"])
        assert engine.plan.workspace_size(3, 1, width, ["attend"]) == size
        results.append(engine.attend(q, None, workspace=engine.plan.allocate(size)))
    assert_same_bits(*results)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"reader": "restricted", "mask": True}, "mask"),
        ({"reader": "full", "budget": "pooled"}, "pool"),
        ({"query_block": 2}, "query_block"),
        ({"reader": "full", "query_block": 17}, "from 1 to 16"),
        ({"q_heads": 130}, "1 to 64"),
        ({"value_dim": 528}, "528"),
    ],
)
def test_why_unsupported_gives_the_reason(device, change, reason):
    assert readkv.Plan.why_unsupported(**GEOMETRY, device=device) is None
    assert reason in readkv.Plan.why_unsupported(**GEOMETRY | change, device=device)
