"""Register use, spills and inner loop sizes of a kernel's PTX, as compiled by ptxas."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

#: A step multiplies 32 sectors, which is this many 4-bit prefixes for each lane, with two ldmatrix.
SCALARS_PER_LDMATRIX = 32


@dataclass
class CompiledKernel:
    registers: int
    spilled_bytes: int
    #: Instructions a scalar at 4 bits in each loop of integer MMAs: the keys', then the values'.
    inner_loops: list[float]


def run_tool(*command: str | Path) -> str:
    process = subprocess.run(command, check=True, capture_output=True, text=True)
    return process.stdout + process.stderr


def count_inner_loops(listing: str) -> list[float]:
    lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(.*?);", listing)
    code = {int(address, 16): text for address, text in lines}
    loops = [
        (int(target[1], 16), address)
        for address, text in code.items()
        if (target := re.search(r"BRA.*0x([0-9a-f]+)", text)) and int(target[1], 16) < address
    ]
    bodies = {
        (first, last): [text for address, text in code.items() if first <= address <= last]
        for first, last in sorted(loops)
    }
    products = {loop: body for loop, body in bodies.items() if any("IMMA" in t for t in body)}
    return [
        len(body) / sum("LDSM" in text for text in body) / SCALARS_PER_LDMATRIX
        for (first, last), body in products.items()
        if not any(first <= start and end < last for start, end in products)
    ]


def compile_ptx(ptx: Path, chip: str) -> dict[str, CompiledKernel]:
    cubin = ptx.with_suffix(".cubin")
    log = run_tool("ptxas", "-v", f"-arch={chip}", ptx, "-o", cubin)
    uses = re.findall(r"function '(\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) reg", log, re.S)
    return {
        name: CompiledKernel(
            int(registers),
            int(spilled),
            count_inner_loops(run_tool("cuobjdump", "-sass", "-fun", name, cubin)),
        )
        for name, spilled, registers in uses
    }
