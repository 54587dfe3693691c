"""The options with which `readkv bench` and `readkv explain` get a capture."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ... import Profile
from ..commands import check_writable, require_package
from .capture import Capture


def add_capture_options(command: argparse.ArgumentParser) -> "argparse._ArgumentGroup":
    group = command.add_argument_group("a model's activations", "They replace random inputs.")
    add = group.add_argument
    add("--activations", type=Path, metavar="FILE", help="a capture, as safetensors")
    add("--model", metavar="NAME", help="capture this transformers model, by name or directory")
    add(
        "--text",
        type=Path,
        metavar="FILE",
        help="the model's input, as for `readkv eval` (default: Python's language reference)",
    )
    add(
        "--profile",
        type=Path,
        metavar="FILE",
        help="the model's profile (default: that of the capture, or the model's default)",
    )
    add("--save-activations", type=Path, metavar="FILE", help="write the capture there")
    return group


def get_input_paths(args: argparse.Namespace) -> list[Path]:
    return [path for path in (args.activations, args.text, args.profile) if path]


def _load_capture(args: argparse.Namespace, layers: Sequence[int] | None) -> Capture:
    capture = Capture.load(args.activations)
    capture = capture.select_layers(layers or capture.layers)
    if args.profile:
        profiles = [Profile.load(args.profile, layer) for layer in capture.layers]
        return replace(capture, profiles=profiles)
    return capture.fit_profiles(args.stored_bits)


def open_capture(
    args: argparse.Namespace,
    layers: Sequence[int] | None,
    default_layer_count: int,
    token_count: int | None,
    device: str = "cpu",
) -> Capture | None:
    """Loads or records a capture. The last three arguments apply only to --model."""
    if args.model and args.activations:
        raise ValueError("expected either --model or --activations, got both")
    if args.text and not args.model:
        raise ValueError("--text: expected --model too")
    if not (args.model or args.activations):
        if args.profile or args.save_activations or layers:
            raise ValueError(
                "expected --model or --activations with --profile, --save-activations or a layer"
            )
        return None
    if args.save_activations:
        check_writable(args.save_activations, get_input_paths(args))
    if args.model:
        for package in ("torch", "transformers"):
            require_package(package, "--model")
        from .recording import capture_model

        selection = layers or default_layer_count
        capture = capture_model(
            args.model, args.text, token_count, selection, args.profile, args.stored_bits, device
        )
    else:
        capture = _load_capture(args, layers)
    if args.save_activations:
        capture.save(args.save_activations)
    return capture
