"""Rebuilds kernels that were compiled for AVX-512 or VNNI, so that AVX2 is enough to run them.

The optimized LLVM IR is the product's own. Only the newer intrinsics are replaced, by avx512.c.
"""

import re
from pathlib import Path

from commands import run
from emulation import KERNELS, replace_image
from readkv._tools.cli import OPT

#: The product of bytes that shows each CPU's primitives to be in use.
BYTE_DOTS = {"icelake-server": "vpdpbusd.512", "alderlake": "vpdpbusd.256"}
CLANG = ("clang-22", "-c", "-march=native", "-fPIC", "-fvisibility=hidden", "-ffreestanding")
# The runtime maps an image as it is: one piece, with no imports and nothing writable.
LINKER_SCRIPT = "SECTIONS { .text 0 : { *(.text* .rodata*) } /DISCARD/ : { *(.eh_frame) } }"


def compile_intrinsics(directory):
    output = directory / "intrinsics.o"
    run(*CLANG, "-O2", Path(__file__).with_suffix(".c"), "-o", output)
    return output


def _define_intrinsic(declaration):
    """Operands go through memory, because C and LLVM IR pass wide vectors in different ways."""
    result, name = declaration["result"], declaration["name"]
    function = name.replace(".", "_")
    types = declaration["types"].replace(" immarg", "").split(", ")
    parameters = ", ".join(f"{kind} %x{i}" for i, kind in enumerate(types))
    stores = "".join(
        f"%at{i} = getelementptr <64 x i8>, ptr %x, i32 {i}\nstore {kind} %x{i}, ptr %at{i}\n"
        for i, kind in enumerate(types)
    )
    return f"""
        declare void @{function}(ptr)
        define internal {result} @llvm.x86.{name}({parameters}) {{
          %x = alloca <64 x i8>, i32 {len(types)}
          {stores}
          call void @{function}(ptr %x)
          %result = load {result}, ptr %x
          ret {result} %result
        }}"""


def _replace_newer_intrinsics(code):
    prefix = r"@llvm\.x86\.(?!avx2\.)"
    declaration = rf"declare (?P<result><.*?>) {prefix}(?P<name>[\w.]+)\((?P<types>.*)\).*"
    return re.sub(prefix, "@emulated.", re.sub(declaration, _define_intrinsic, code))


def _rebuild_kernel(kernel, intrinsics, cpu):
    source, code, relocatable, script, linked, image = (
        kernel.with_suffix(suffix) for suffix in (".mlir", ".ll", ".o", ".ld", ".elf", ".bin")
    )
    printed = run(OPT, source, f"--readkv-pipeline=target=host cpu={cpu}", "--emit=llvm")
    code.write_text(_replace_newer_intrinsics(printed.stdout))
    run(*CLANG, "-O0", code, "-o", relocatable)
    script.write_text(LINKER_SCRIPT)
    run("ld.lld-22", "--entry=0", "-T", script, relocatable, intrinsics, "-o", linked)
    run("llvm-objcopy-22", "-O", "binary", linked, image)

    symbols = (line.split() for line in run("llvm-nm-22", linked).stdout.splitlines())
    replace_image(kernel, image.read_bytes(), {name: int(at, 16) for at, _, name in symbols})


def compile_kernels(directory, intrinsics, case):
    """Fills a directory for READKV_KERNEL_DIR."""
    case.compile_to(directory)
    for name in KERNELS:
        _rebuild_kernel(directory / name, intrinsics, case.cpu)
    assert BYTE_DOTS[case.cpu] in (directory / "attend.ll").read_text()
