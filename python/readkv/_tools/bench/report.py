"""The tables that `readkv bench` prints."""

from collections.abc import Sequence

from ..commands import format_table
from .results import Record, format_label, select_shown


def format_duration(seconds: float) -> str:
    factor, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * factor:.2f} {unit}"


def _format_timing(candidate: Record) -> list[str]:
    median, rounds, error = candidate["seconds"], candidate["rounds"], candidate["error"]
    return [
        format_label(candidate),
        format_duration(median),
        f"{min(rounds) / median - 1:+.0%} {max(rounds) / median - 1:+.0%}",
        ("WRONG " if candidate["wrong"] else "") + ("" if error is None else f"{error:.2%}"),
    ]


def _format_traffic(candidate: Record) -> list[str]:
    size, rates, rms_error = candidate["bytes_moved"], candidate["rates"], candidate["rms_error"]
    if size is None:
        return [""] * 6
    return [
        "" if rms_error is None else f"{rms_error:.4f}",
        f"{candidate['bits_read']:.2f}",
        f"{rates[0]:.2f}, {rates[1]:.2f}" if rates else "",
        f"{size / 2**20:.2f}",
        f"{size / candidate['seconds'] / 1e9:.1f}",
        f"{size * candidate['copies'] / 2**20:.0f}",
    ]


def format_heading(setup: Record) -> str:
    lines = [
        f"ReadKV {setup['version']} on {setup['hardware']}, {setup['threads']} CPU threads, "
        f"last-level cache {setup['last_level_cache_bytes'] / 2**20:g} MiB",
        f"Code: {setup['code']}. Budget: {setup['budget']}. Stored bits: {setup['stored_bits']}",
        f"Inputs: {setup['inputs']}. Medians of {setup['rounds']} interleaved rounds",
        *(f"{name}: {version}" for name, version in setup["peers"].items()),
    ]
    return "\n".join(lines)


def format_case(record: Record) -> str:
    """The last columns give the speedup of each ReadKV candidate over the row's candidate."""
    readkv_candidates = [c for c in record["contenders"] if c["role"] == "readkv"]
    header = ["", "median", "spread", "error", "RMS error", "bits", "keys, values"]
    header += ["MiB", "GB/s", "MiB rotated"]
    rows = [header + [f"{c['name'].removeprefix('ReadKV ')} speedup" for c in readkv_candidates]]
    for candidate in select_shown(record):
        speedups = [
            "" if c is candidate else f"{candidate['seconds'] / c['seconds']:.2f}x"
            for c in readkv_candidates
        ]
        rows.append(_format_timing(candidate) + _format_traffic(candidate) + speedups)
    lines = [record["title"], format_table(rows)]
    lines += [f"{name} is absent: {reason}" for name, reason in record["absent"].items()]
    lines += [
        f"{name} is {speedup:.2f} times as fast as the best baseline, {record['best_peer']}"
        for name, speedup in record["speed_ups"].items()
    ]
    if record["best_16_bit_peer"] != record["best_peer"]:
        lines += [
            f"{name} is {speedup:.2f} times as fast as the best 16-bit baseline, "
            f"{record['best_16_bit_peer']}"
            for name, speedup in record["speed_ups_over_16_bits"].items()
        ]
    return "\n".join(lines)


def format_summary(records: Sequence[Record]) -> str:
    names = [c["name"] for c in records[0]["contenders"] if c["role"] == "readkv"]
    rows = [
        [
            "",
            "best baseline",
            *(cell for name in names for cell in (name, "speedup", "over 16 bits")),
        ]
    ]
    for record in records:
        row = [record["title"], record["best_peer"] or "none"]
        for candidate in record["contenders"]:
            if candidate["name"] in names:
                row.append(format_duration(candidate["seconds"]))
                for key in ("speed_ups", "speed_ups_over_16_bits"):
                    speedup = record[key].get(candidate["name"])
                    row.append(f"{speedup:.2f}x" if speedup else "")
        rows.append(row)
    return format_table(rows)


def format_calls(record: Record) -> str:
    rows = [["", "median", "spread", "error"], *map(_format_timing, record["contenders"])]
    return (
        f"{record['title']}\n{format_table(rows)}\n"
        f"A bulk append stores {record['scalars_appended_per_second'] / 1e6:.0f} million scalars "
        f"a second\nOne token's append takes {record['append_over_attend']:.2f} of that attend\n"
        f"The cache has {record['cache_bytes']:,} bytes. Its payload and 4 bytes a token and head "
        f"are {record['payload_and_scale_bytes']:,}"
    )
