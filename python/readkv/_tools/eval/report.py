"""The tables that `readkv eval` prints."""

from collections.abc import Callable

from ..._options.geometry import DENSE_BITS
from ..commands import format_table
from .results import Record


def _format_estimate(estimate: Record | None, format_spec: str) -> list[str]:
    if estimate is None:
        return ["", ""]
    ends = estimate["interval"]
    interval = f"[{ends[0]:{format_spec}}, {ends[1]:{format_spec}}]" if ends else ""
    return [f"{estimate['value']:{format_spec}}", interval]


def _format_task_table(
    record: Record, task: str, header: list[str], format_cells: Callable[[Record], list[str]]
) -> str:
    lines = [["", "keys+values", "bits read", "bits stored", "MiB read", "MiB stored", *header]]
    for config in record[task]["rows"]:
        rates = record["rows"][config["name"]].get("split", "")
        sizes = (
            config["bits_read"],
            config["bits_stored"],
            config["bytes_read"] / 2**20,
            config["bytes_stored"] / 2**20,
        )
        lines.append(
            [config["name"], rates, *(f"{size:.2f}" for size in sizes), *format_cells(config)]
        )
    return format_table(lines)


def format_text(record: Record) -> str:
    def format_cells(config: Record) -> list[str]:
        share = config.get("kl_share")
        return [
            str(len(config["documents"])),
            f"{config['perplexity']:.3f}",
            *_format_estimate(config.get("perplexity_change_percent"), "+.2f"),
            *_format_estimate(config.get("kl"), "#.3g"),
            *_format_estimate(share, ".2f"),
            share["of"] if share else "",
        ]

    dense = record["text"]["rows"][0]
    units = " or ".join(dict.fromkeys(config["resampled"] for config in record["text"]["rows"]))
    header = ["documents", "perplexity", "change %", "", "KL", "", "KL share", "", "of"]
    return (
        f"Text: documents of {record['setup']['tokens']} tokens, {dense['positions']} positions "
        f"scored. 95% intervals from resampled {units}\n"
        + _format_task_table(record, "text", header, format_cells)
    )


def format_passkeys(record: Record) -> str:
    dense = record["passkeys"]["rows"][0]["found"]
    return f"Passkeys: {record['passkeys']['trials']} hidden\n" + _format_task_table(
        record,
        "passkeys",
        ["found", "of dense's"],
        lambda config: [str(config["found"]), f"{config['kept']} of {dense}"],
    )


def format_qa(record: Record) -> str:
    return f"Questions: {record['qa']['trials']}, with 95% intervals\n" + _format_task_table(
        record,
        "qa",
        ["F1", "change", ""],
        lambda config: [f"{config['f1']:.2f}", *_format_estimate(config.get("f1_change"), "+.2f")],
    )


def format_notes(record: Record) -> str:
    configs = record["rows"]
    lines = [
        f"Bits are for each scalar, with all metadata. Dense scalars count as {DENSE_BITS}, and "
        "ReadKV stores whole pages."
    ]
    if size := max(properties.get("profile_bytes", 0) for properties in configs.values()):
        lines.append(f"A profile is not counted: {size / 2**20:.2f} MiB, shared by all sequences.")
    for name, properties in configs.items():
        if properties.get("dense_layers"):
            lines.append(
                f"{name} leaves layers {properties['dense_layers']} dense, which are counted."
            )
        if layers := properties.get("sensitive_layers"):
            lines.append(f"{name} compresses layers {layers}, which ReadKVCache would keep dense.")
    return "\n".join(lines)
