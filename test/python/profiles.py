"""Comparison of profiles, for the tests that fit them and those that save them."""

from contract import assert_same_bits

NAMES = ("key_mean", "key_basis", "value_mean", "value_basis")


def get_arrays(profile):
    return [getattr(profile, name) for name in NAMES]


def assert_same_profile(first, second):
    assert first.token_scales == second.token_scales
    assert_same_bits(get_arrays(first), get_arrays(second))
