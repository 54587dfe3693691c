"""The command `readkv info`."""

import argparse
import json
import shlex
from pathlib import Path
from typing import Any

from ... import _core
from ..._support.device import info
from .arguments import Commands, add_command


def _format_info_lines(description: dict[str, Any]) -> list[tuple[str, str]]:
    cpu, cuda, cache, compiler = (
        description[part] for part in ("cpu", "cuda", "cache", "compiler")
    )
    lines = [
        ("readkv", f"{description['version']}, build {description['build_id']}"),
        ("cpu", f"{cpu['name']}, {cpu['threads']} threads"),
    ]
    for gpu in cuda["devices"]:
        size = f"{gpu['memory_bytes'] / 2**30:.1f} GiB"
        lines.append((gpu["device"], f"{gpu['name']}, {gpu['target']}, {size}"))
    if "driver" in cuda:
        lines.append(("driver", f"{cuda['driver']}, CUDA {cuda['driver_version']}"))
    if not cuda["devices"]:
        lines.append(("cuda", f"unavailable: {cuda.get('error', 'no device')}"))
    size = f"{cache['entries']} kernels, {cache['bytes'] / 2**20:.1f} MiB"
    lines.append(("cache", f"{cache['path']}, {size}"))
    lines.append(("compiler", compiler.get("error") or compiler["path"]))
    return lines


def _get_build_flags(cflags: bool, libs: bool) -> list[str]:
    package = Path(_core.__file__).parent
    compile_flags = [f"-I{package / 'include'}"]
    link_flags = [f"-L{package / 'lib'}", f"-Wl,-rpath,{package / 'lib'}", "-lreadkv"]
    return (compile_flags if cflags else []) + (link_flags if libs else [])


def _run_info(args: argparse.Namespace) -> None:
    if args.cflags or args.libs:
        if args.json:
            raise ValueError("--json cannot be combined with --cflags or --libs")
        print(shlex.join(_get_build_flags(args.cflags, args.libs)))
    elif args.json:
        print(json.dumps(info(), indent=2))
    else:
        print("\n".join(f"{label:10}{text}" for label, text in _format_info_lines(info())))


def add_commands(commands: Commands) -> None:
    command = add_command(commands, "info", _run_info, "show the devices and the kernel cache")
    command.add_argument("--json", action="store_true", help="print everything, as JSON")
    command.add_argument("--cflags", action="store_true", help="print the C API's compiler flags")
    command.add_argument("--libs", action="store_true", help="print the C API's linker flags")
