"""Head dimensions, groups and stored bits."""

import pytest

import contract
from contract import check_stored_codes
from geometries import GEOMETRIES

pytestmark = pytest.mark.parametrize("geometry", GEOMETRIES, ids=str)


def test_codes_match_the_reference(device, rng, geometry):
    k, v = geometry.generate_tokens(rng, 35)
    cache = geometry.create_cache(device)
    cache.append(k, v)
    check_stored_codes(cache, k, v)


@pytest.mark.parametrize("other", [False, True], ids=["default", "other"])
def test_readers_satisfy_the_contract(device, rng, geometry, other):
    options = geometry.other_reader if other else {}
    k, v = geometry.generate_tokens(rng, 531)
    cache = geometry.create_cache(device)
    cache.append(k, v)
    coded = contract.recover_codes(cache)
    in_blocks = options.get("reader") == "full" and geometry.group < 64
    q = geometry.generate_queries(rng, count=23 if in_blocks else None)
    rates = {geometry.compute_rates(*shares, **options) for shares in [(0.6, 0.3), (1, 1)]}
    errors = [
        contract.check_attend(cache, k, v, q, r, coded=coded, **options).compute_error()
        for r in rates
    ]
    assert min(errors) < 4 * 0.6 ** min(geometry.stored_bits)
