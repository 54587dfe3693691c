"""Saving and loading profiles."""

import hashlib
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from contract import generate_tokens
from profiles import NAMES, assert_same_profile, get_arrays
from readkv import Profile
from readkv._profile import profile_file
from readkv._profile.profile_file import has_token_scales


def test_token_scales_are_read_from_a_files_header(rng, tmp_path):
    k, v = generate_tokens(rng, 100)
    for method in ("auto", "paper"):
        Profile.fit(k, v, method=method).save(tmp_path / method)
        assert has_token_scales(tmp_path / method) == (method == "auto")
    (tmp_path / "text").write_text("not a profile")
    with pytest.raises(ValueError, match="text: expected a safetensors file"):
        has_token_scales(tmp_path / "text")


@pytest.mark.parametrize("method", ["auto", "paper"])
def test_saved_profile_loads(rng, tmp_path, method):
    profile = Profile.fit(*generate_tokens(rng, 50), method=method)
    profile.save(tmp_path / "profile")
    assert_same_profile(Profile.load(str(tmp_path / "profile")), profile)
    assert [path.name for path in tmp_path.iterdir()] == ["profile"]


def test_version_1_files_still_open():
    """Never write this file again: it stands for those that users have kept."""
    profile = Profile.load(Path(__file__).with_name("profile-v1.safetensors"))
    assert_same_profile(
        profile, Profile([[1, 2]], [[[1, 2], [3, 4]]], [[-1]], [[[0.5]]], token_scales=False)
    )


def test_version_1_files_record_no_stored_bits():
    assert Profile.load(Path(__file__).with_name("profile-v1.safetensors")).stored_bits is None


def test_several_layers_and_unknown_entries(tmp_path):
    profiles = {number: Profile.rotation(1, 4, seed=number) for number in (1, 11)}
    layers = {
        number: profile_file.Layer(
            dict(zip(NAMES, get_arrays(profile), strict=True), rates=np.ones(2, np.float32)),
            {"token_scales": True, "advice": [3, 1]},
        )
        for number, profile in profiles.items()
    }
    profile_file.write_file(tmp_path / "model", layers)
    for number, profile in profiles.items():
        assert_same_profile(Profile.load(tmp_path / "model", layer=number), profile)
    with pytest.raises(ValueError, match=r"expected one of \[1, 11\], got None"):
        Profile.load(tmp_path / "model")


def test_checksum_follows_the_documented_format(tmp_path):
    path = tmp_path / "profile"
    stored = Profile.rotation(1, 2)._export_layer()
    extra = {"counts": np.arange(3), "flag": np.array(True)}
    layer = profile_file.Layer({**stored.tensors, **extra}, stored.settings)
    note = 'quotes " and \\, controls \n\x01\x7f, é and \U0001f600'
    profile_file.write_file(path, {0: layer}, note=note)
    metadata = dict(profile_file.read_file(path).metadata)
    checksum = metadata.pop("sha256")
    assert metadata["note"] == note
    digest = hashlib.sha256(json.dumps(sorted(metadata.items())).encode())
    for name, tensor in sorted(safetensors.numpy.load_file(path).items()):
        digest.update(f"{name}:{tensor.dtype.str}:{','.join(map(str, tensor.shape))}:".encode())
        digest.update(tensor.tobytes())
    assert checksum == digest.hexdigest()


def test_any_corruption_is_detected(tmp_path):
    path = tmp_path / "profile"
    Profile.rotation(1, 2).save(path)
    intact = path.read_bytes()
    for offset in range(len(intact)):
        for damaged in (
            intact[:offset],
            intact[:offset] + bytes([intact[offset] ^ 4]) + intact[offset + 1 :],
        ):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match=str(path)):
                Profile.load(path)


def mutate_text(rng, text):
    """With a few spans replaced by other spans of the text, or by awkward JSON."""
    words = [b"", b"-1", b"0", b"1e99", b"9" * 20, b"null", b"[]", b"{}", b'"', b"BF16", b"\xff"]
    for _ in range(rng.integers(1, 4)):
        offset, source, size = *rng.integers(len(text) + 1, size=2), rng.integers(6)
        new = text[source : source + size] if rng.random() < 0.3 else words[source % len(words)]
        text = text[:offset] + new + text[offset + size :]
    return text


def loads_or_is_rejected(path):
    try:
        profile = Profile.load(path)
    except ValueError as error:
        return str(error).startswith(f"{path}: ")
    return all(np.isfinite(x).all() for x in get_arrays(pickle.loads(pickle.dumps(profile))))


def test_mutated_headers_load_or_are_rejected(rng, tmp_path):
    path = tmp_path / "profile"
    Profile.rotation(1, 2).save(path)
    intact = path.read_bytes()
    end = 8 + int.from_bytes(intact[:8], "little")
    for _ in range(1000):
        header = mutate_text(rng, intact[8:end])
        path.write_bytes(len(header).to_bytes(8, "little") + header + intact[end:])
        assert loads_or_is_rejected(path), header


def test_mutated_contents_with_a_valid_checksum_load_or_are_rejected(rng, tmp_path):
    path, intact = tmp_path / "profile", get_arrays(Profile.rotation(2, 3))
    changes = [
        lambda x: x[:0],
        lambda x: x[:1],
        lambda x: x[..., :0],
        lambda x: x[..., 1:].copy(),
        lambda x: x[None],
        lambda x: np.array(x.sum()),
        lambda x: (x > 0).astype(rng.choice(["bool", "int64", "float16", "float64"])),
        lambda x: x * np.float32(rng.choice([0, 1e-44, 1e-30, 1e38, np.nan])),
        lambda x: rng.integers(2**32, size=x.shape, dtype=np.uint32).view(np.float32),
    ]
    settings = [{"token_scales": value} for value in (True, True, False, None, 1, [])] + [{}]
    for _ in range(500):
        tensors = {
            name: rng.choice(changes)(x) if rng.random() < 0.3 else x
            for name, x in zip(NAMES, intact, strict=True)
            if rng.random() < 0.97
        }
        profile_file.write_file(path, {0: profile_file.Layer(tensors, rng.choice(settings))})
        assert loads_or_is_rejected(path), tensors


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        (None, "expected the format 'readkv-profile', got none"),
        ({"format": "readkv-profile", "format_version": "3"}, "got 3; a later release"),
    ],
)
def test_other_files_are_rejected(tmp_path, metadata, message):
    safetensors.numpy.save_file({"weight": np.ones(3)}, tmp_path / "other", metadata)
    with pytest.raises(ValueError, match=message):
        Profile.load(tmp_path / "other")


def test_missing_files_and_directories_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        Profile.load(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match="absent/profile"):
        Profile.rotation(1, 2).save(tmp_path / "absent/profile")
