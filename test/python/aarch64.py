"""Runs AArch64 images under qemu, behind this machine's runtime.

The runtime loads an x86 image whose phases only jump to a `Guest`. That copies what the phase may
touch to memory which it shares with aarch64.c, has the product's own image run there, and copies
it back.
"""

import contextlib
import ctypes
import functools
import mmap
import os
import struct
import subprocess
import threading
from pathlib import Path

from commands import run
from emulation import read_manifest, replace_image

ARENA_BYTES = 16 << 20
ALIGNMENT = 128
POINTER, INT = ctypes.c_void_p, ctypes.c_int32
Phase = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int64), INT, INT, INT, POINTER, POINTER)


def compile_runner(directory):
    runner = directory / "runner"
    target = ("--target=aarch64-linux-gnu", "-ffreestanding", "-nostdlib", "-static")
    run(
        "clang-22",
        *target,
        "-O1",
        "--ld-path=ld.lld-22",
        Path(__file__).with_suffix(".c"),
        "-o",
        runner,
    )
    return runner


def disassemble(image):
    elf = image.with_suffix(".elf")
    run("llvm-objcopy-22", "-I", "binary", "-O", "elf64-littleaarch64", image, elf)
    return run("llvm-objdump-22", "-D", "-j", ".data", "--mattr=+dotprod", elf).stdout


def _compute_extent(argument, sizes, strides):
    """Where an array begins, counted from its first element, and its length. Both are in bytes."""
    element = int(argument["type"].lstrip("bfi")) // 8
    reaches = [(size - 1) * stride * element for size, stride in zip(sizes, strides, strict=True)]
    return sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + element


class Guest:
    """One kernel's qemu process. qemu rejects the instructions that `cpu` lacks."""

    def __init__(self, stack, runner, cpu, image, manifest):
        self._manifest = manifest
        self._lock = threading.Lock()  # The runtime calls from all of its threads.
        code, arena = files = os.memfd_create("image"), os.memfd_create("arena")
        for file in files:
            stack.callback(os.close, file)
        os.write(code, image)
        os.ftruncate(arena, ARENA_BYTES)
        self._arena = stack.enter_context(mmap.mmap(arena, ARENA_BYTES))
        self._process = stack.enter_context(
            subprocess.Popen(
                ["qemu-aarch64", "-cpu", cpu, runner],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=files,
            )
        )
        self._base = self._send_request(code, len(image), arena, ARENA_BYTES)

    def _send_request(self, *words):
        self._process.stdin.write(struct.pack(f"{len(words)}q", *words))
        reply = self._process.stdout.read(8)
        assert reply, f"qemu ended with status {self._process.wait()}"
        return struct.unpack("q", reply)[0]

    def _copy_to_arena(self, data, original_address=0):
        """Copies to the arena with the alignment of `original_address`, and returns the offset."""
        offset = self._arena.tell() + (original_address - self._arena.tell()) % ALIGNMENT
        self._arena.seek(offset)
        self._arena.write(data)
        return offset

    def call(self, offset, argument_words, work_item, split, splits, workspace, _scratch):
        """Raising here fails the test, by pytest's warning about unraisable exceptions."""
        manifest, words, shared_arrays = self._manifest, [], []

        def share_array(address, size):
            shared_arrays.append(
                (address, size, self._copy_to_arena(ctypes.string_at(address, size), address))
            )
            return self._base + shared_arrays[-1][2]

        with self._lock:
            self._arena.seek(0)
            for argument in manifest["arguments"]:
                rank = len(argument.get("shape", ()))
                first, *rest = argument_words[len(words) : len(words) + 1 + 2 * rank]
                if rank and first and all(rest[:rank]):
                    start, size = _compute_extent(argument, rest[:rank], rest[rank:])
                    first = share_array(first + start, size) - start
                words += first, *rest
            workspace = share_array(
                workspace, manifest["row_bytes"] + splits * manifest["split_bytes"]
            )
            words = self._base + self._copy_to_arena(struct.pack(f"{len(words)}q", *words))
            scratch = self._base + self._copy_to_arena(b"\xff" * manifest["scratch_bytes"])
            self._send_request(offset, words, work_item, split, splits, workspace, scratch)
            for address, size, arena_offset in shared_arrays:
                ctypes.memmove(address, self._arena[arena_offset : arena_offset + size], size)


@contextlib.contextmanager
def forward_to_qemu(kernel, runner, cpu):
    """While this lasts, the runtime can load a kernel that was compiled for `cpu`."""
    manifest = read_manifest(kernel)
    assert manifest["pool_rows"] == 1, "a phase receives only its own work item's workspace"
    with contextlib.ExitStack() as stack:
        guest = Guest(stack, runner, cpu, kernel.with_suffix(".bin").read_bytes(), manifest)
        phases = {
            phase["symbol"]: Phase(functools.partial(guest.call, phase["offset"]))
            for phase in manifest["phases"]
        }
        jumps, offsets = b"", {}
        for symbol, phase in phases.items():
            offsets[symbol] = len(jumps)
            address = struct.pack("Q", ctypes.cast(phase, POINTER).value)
            jumps += b"\x48\xb8" + address + b"\xff\xe0"  # movabs rax, address; jmp rax
        replace_image(kernel, jumps, offsets)
        yield
