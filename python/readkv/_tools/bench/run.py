"""Runs `readkv bench`, from its parsed arguments."""

import argparse
import importlib
import json
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, fields
from functools import partial
from pathlib import Path

from ... import Cache, Profile, __version__, _core, info
from ..._options.reader import check_tolerance, resolve_rates
from ..._support.device import open_device
from ..commands import check_plot_path, check_writable, get_import_error, require_package
from . import (
    baseline_ggml,
    baseline_probe,
    baseline_stream,
    calls,
    candidates,
    report,
    results,
    tune,
)
from .capture import Capture
from .capture_options import get_input_paths, open_capture
from .cases import (
    BASELINES,
    CacheOptions,
    Case,
    ReadSetting,
    Suite,
    Tolerance,
    get_suite,
    scale_batch,
    vary_cases,
)
from .inputs import LOGIT_DEVIATION, Inputs, generate_inputs
from .results import Record
from .timing import Absent, Candidate, Entry, Machine, get_last_level_cache_bytes, run_interleaved

Family = Callable[[Inputs, Machine], Iterable[Entry]]

_DEFAULT_LAYER_COUNT = 6
#: A GPU's default for a capture, at which memory bandwidth and not latency bounds a call.
_GPU_DENSE_MIB = 256


def _get_axes(args: argparse.Namespace) -> dict[str, list[int]]:
    return {axis.name: sizes for axis in fields(Case) if (sizes := getattr(args, axis.name))}


def _select_cases(args: argparse.Namespace, suite: Suite, capture: Capture | None) -> list[Case]:
    cases = vary_cases([capture.case] if capture else suite.cases, _get_axes(args))
    is_tiled = capture and args.device != "cpu" and not args.batch
    if sizes := args.dense_mib or ([_GPU_DENSE_MIB] if is_tiled else []):
        cases = vary_cases([scale_batch(case, mib) for case in cases for mib in sizes], {})
    if args.probe and len(vary_cases(cases, {"tokens": [1], "query_tokens": [1]})) > 1:
        raise ValueError(
            "--probe receives only the token count, so expected cases that differ in nothing else"
        )
    return cases


def _resolve_cache_options(
    args: argparse.Namespace, cases: Sequence[Case], profile: Profile | None
) -> CacheOptions:
    """Validates the options for every case, and replaces the default code by its name."""
    for case in cases:  # An empty cache compiles and allocates nothing.
        cache = Cache(case.kv_heads, case.head_dim, 1, args.stored_bits, profile, code=args.code)
    for rates in args.rates:
        resolve_rates(cache.stored_bits, rates, "adaptive", args.budget)
    for tolerance in args.tolerance or ():
        check_tolerance(tolerance, None, "adaptive", args.budget, cache.code)
    return CacheOptions(args.stored_bits, cache.code, args.budget)


def _get_read_settings(args: argparse.Namespace, options: CacheOptions) -> list[ReadSetting]:
    """The rates, and then the tolerances. A capture gets the default one if the options allow."""
    tolerances = args.tolerance or []
    has_capture = args.activations or args.model
    if args.tolerance is None and has_capture and args.suite == "headline":
        is_supported = (options.code, options.budget) == ("uniform", "split")
        tolerances = [_core.DEFAULT_TOLERANCE] if is_supported else []
    if not (args.rates or tolerances):
        raise ValueError("expected at least one of --rates or --tolerance, got none")
    return [*args.rates, *map(Tolerance, dict.fromkeys(tolerances))]


def _get_device_baselines(device: str) -> Sequence[str]:
    return BASELINES["cpu" if device == "cpu" else "cuda"]


def _check_options(args: argparse.Namespace) -> None:
    """Rejects options that would be ignored, or would fail only after the timing."""
    if args.suite == "calls" and (args.device != "cpu" or args.ggml or args.probe or args.plot):
        raise ValueError("the suite calls takes no --device, --ggml, --probe or --plot")
    if args.suite == "calls" and (args.tolerance or args.rates == []):
        raise ValueError("the suite calls takes --rates, and no --tolerance")
    if args.dense_mib and args.batch:
        raise ValueError("expected either --dense-mib or --batch, got both")
    has_own_shapes = args.suite not in ("headline", "tune", "calls")
    has_head_sizes = _get_axes(args).keys() - {"tokens", "batch", "query_tokens"}
    if (args.activations or args.model) and (has_own_shapes or has_head_sizes):
        raise ValueError(
            "--activations and --model fix the shape: only --tokens, --batch, --dense-mib and "
            "--query-tokens can vary it"
        )
    if args.suite == "tune" and (args.ggml or args.probe or args.plot):
        raise ValueError("the suite tune takes no --ggml, --probe or --plot")
    if args.device != "cpu" and (args.ggml or args.probe):
        raise ValueError(f"--ggml and --probe run on the CPU, got --device {args.device}")
    if args.baselines is not None:
        if args.suite in ("calls", "tune"):
            raise ValueError(f"the suite {args.suite} takes no --baselines")
        available = _get_device_baselines(args.device)
        if unavailable := [name for name in args.baselines if name not in available]:
            raise ValueError(
                f"--baselines: expected any of {', '.join(available)} for --device {args.device}, "
                f"got {unavailable[0]}"
            )
        if args.ggml and "ggml" not in args.baselines:
            raise ValueError("--baselines: expected ggml among them, since --ggml was given")
    if args.probe and not (args.probe.is_file() and os.access(args.probe, os.X_OK)):
        raise ValueError(f"--probe: expected a program, got {args.probe}")
    for path in filter(None, (args.json, args.plot)):
        check_writable(
            path, filter(None, (*get_input_paths(args), args.save_activations, args.probe))
        )
    if args.plot:
        check_plot_path(args.plot)


def _open_machine(args: argparse.Namespace, suite: Suite) -> tuple[Machine, Record]:
    """The machine, and the record of how it is set up."""
    if args.threads:
        os.environ["READKV_NUM_THREADS"] = str(args.threads)
    # Intel's and LLVM's OpenMP would spin for 200 ms after each round. This still spans a call.
    os.environ.setdefault("KMP_BLOCKTIME", "10")
    device, description = open_device(args.device).name, info()
    if device == "cpu":
        machine_class, cache_bytes = Machine, get_last_level_cache_bytes()
        code = os.environ.get("READKV_CPU") or " ".join(description["cpu"]["features"])
        hardware = f"{description['cpu']['name']} ({code})"
    else:
        require_package("torch", "--device cuda")
        from . import gpu

        machine_class, cache_bytes = gpu.Gpu, gpu.select_device(device)
        hardware = next(g["name"] for g in description["cuda"]["devices"] if g["device"] == device)
    rotate_bytes = (args.rotate_mib or 0) << 20 or max(suite.rotate_mib << 20, 2 * cache_bytes)
    round_seconds = (args.round_ms or suite.round_ms) / 1e3
    machine = machine_class(device, description["cpu"]["threads"], rotate_bytes, round_seconds)
    return machine, asdict(machine) | {
        "version": f"{__version__} (build {description['build_id']})",
        "suite": args.suite,
        "hardware": hardware,
        "last_level_cache_bytes": cache_bytes,
        "inputs": f"normal, with logits of deviation {LOGIT_DEVIATION}",
        "rounds": args.rounds or suite.rounds,
        "peers": {},
    }


def _create_absent_family(name: str, reason: str) -> Family:
    return lambda *_: [Absent(name, reason)]


def _import_family(name: str, package: str, family: str, versions: dict[str, str]) -> Family:
    """The function that `family` names as "module.function", if its package can be imported."""
    if failure := get_import_error(package):
        return _create_absent_family(name, failure)
    versions[name] = str(importlib.import_module(package).__version__)
    module, function = family.split(".")
    imported: Family = getattr(importlib.import_module(f".{module}", __package__), function)
    return imported


def _load_ggml_builds(
    directories: Sequence[Path], threads: int, versions: dict[str, str]
) -> list[Family]:
    families: list[Family] = []
    directories = list(dict.fromkeys(directory.resolve() for directory in directories))
    has_distinct_names = len({directory.name for directory in directories}) == len(directories)
    for directory in directories:
        build = baseline_ggml.Build(
            directory, f"ggml[{directory.name if has_distinct_names else directory}]", threads
        )
        versions[build.label] = f"{build.library} ({' '.join(build.features) or 'no vector code'})"
        families.append(build.generate_candidates)
    return families or [_create_absent_family("ggml", "no --ggml DIR was given")]


def _create_families(
    args: argparse.Namespace, options: CacheOptions, machine: Machine, versions: dict[str, str]
) -> list[Family]:
    settings = _get_read_settings(args, options)
    if args.suite == "tune":
        setting = Tolerance(args.tolerance[0]) if args.tolerance else settings[0]
        return [partial(tune.generate_candidates, options=options, setting=setting)]
    families: list[Family] = [
        partial(candidates.generate_candidates, options=options, settings=settings)
    ]
    sdpa = (
        "baseline_torch.generate_cpu_entries"
        if machine.device == "cpu"
        else "baseline_torch.generate_gpu_entries"
    )
    libraries = {
        "sdpa": ("PyTorch", "torch", sdpa),
        "copy": ("PyTorch", "torch", "baseline_torch.generate_copy_entries"),
        "xqa": ("FlashInfer", "flashinfer", "baseline_flashinfer.generate_xqa_entries"),
        "flashinfer": ("FlashInfer", "flashinfer", "baseline_flashinfer.generate_wrapper_entries"),
    }
    names = _get_device_baselines(machine.device) if args.baselines is None else args.baselines
    for name in dict.fromkeys(names):
        if name == "ggml":
            families += _load_ggml_builds(args.ggml, machine.threads, versions)
        elif name == "stream":
            families.append(baseline_stream.generate_candidates)
        else:
            families.append(_import_family(*libraries[name], versions))
    if args.probe:
        families.append(
            lambda x, _: baseline_probe.generate_candidates(args.probe, x.case, args.rates)
        )
    return families


def _time_attention(
    inputs: Inputs, families: Sequence[Family], machine: Machine, rounds: int
) -> Record:
    entries = [entry for family in families for entry in family(inputs, machine)]
    machine.wait_until_idle()
    run_interleaved([entry for entry in entries if isinstance(entry, Candidate)], rounds)
    return results.create_case_record(inputs.case, entries)


def run_benchmark(args: argparse.Namespace) -> None:
    _check_options(args)
    suite = get_suite(args.suite, args.device)
    args.rates = list(dict.fromkeys(suite.rates if args.rates is None else args.rates))
    machine, setup = _open_machine(args, suite)
    token_count = args.tokens and max(args.tokens)
    capture = open_capture(args, args.layers, _DEFAULT_LAYER_COUNT, token_count, machine.device)
    if capture:
        setup["inputs"] = f"{args.activations}, {capture}" if args.activations else str(capture)
    cases, make_inputs = (
        _select_cases(args, suite, capture),
        capture.create_inputs if capture else generate_inputs,
    )
    options = _resolve_cache_options(args, cases, capture.fold_profiles() if capture else None)
    setup |= asdict(options)
    families = (
        [] if args.suite == "calls" else _create_families(args, options, machine, setup["peers"])
    )
    print(report.format_heading(setup), flush=True)

    records, rounds = [], setup["rounds"]
    for case in cases:
        if families:
            record = _time_attention(make_inputs(case), families, machine, rounds)
        else:
            record = calls.measure_costs(case, make_inputs, machine, options, args.rates[0], rounds)
        records.append(record)
        if args.json:  # After every case, so that an interrupted run keeps its results.
            args.json.write_text(json.dumps({"setup": setup, "results": records}, indent=2) + "\n")
        print(
            f"\n{report.format_case(record) if families else report.format_calls(record)}",
            flush=True,
        )
        if args.suite == "tune":
            print(tune.format_advice(record), flush=True)
    if families and len(records) > 1:
        print(f"\n{report.format_summary(records)}")

    if args.plot:
        from . import plot

        plot.draw_cases(setup, records, args.plot)
    if failures := results.list_failures(records):
        raise RuntimeError("\n".join(failures))
