"""The flash attention of a ggml build, in a process of its own.

Builds export the same names, so two cannot share a process, and ggml aborts on invalid input.
"""

import math
import multiprocessing
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .baseline import create_baseline
from .cases import Case
from .ggml import BLOCK, F16, F32, GRAPH_NODES, Q4_0, Q8_0, Context, Ggml, find_library
from .inputs import Inputs, schedule_calls
from .timing import Absent, Candidate, Entry, Machine, Timer, wait_for_idle_threads

_TYPES = {"f16": F16, "q8_0": Q8_0, "q4_0": Q4_0}
# llama.cpp pads its cache and its mask like this, and the fast paths depend on it.
_TOKEN_MULTIPLE, _MASK_ROW_MULTIPLE = 256, 64
_LINE_BYTES = 64

Result = TypeVar("Result")


class _Attention:
    """The copies of a cache of one type, and graphs that attend to them."""

    def __init__(self, ggml: Ggml, ggml_type: int, inputs: Inputs, machine: Machine) -> None:
        self._ggml, self._kind, self._inputs = ggml, ggml_type, inputs
        case = inputs.case
        self._row_bytes = ggml.row_size(ggml_type, case.head_dim)
        self.stored_bits = 8 * self._row_bytes / case.head_dim
        self._tokens = case.tokens + -case.tokens % _TOKEN_MULTIPLE
        # The batch goes among the heads, as some builds have their fast path only then.
        self._heads = case.batch * case.kv_heads
        copies = machine.count_copies(case.count_cache_bytes(self.stored_bits))
        rows = 2 * copies * self._heads * self._tokens + _LINE_BYTES
        query_rows = case.group * case.query_tokens
        mask_rows = query_rows + -query_rows % _MASK_ROW_MULTIPLE
        graph_bytes = (
            ggml.graph_overhead_custom(GRAPH_NODES, False)
            + GRAPH_NODES * ggml.tensor_overhead()
            + 2 * inputs.queries[0].nbytes
        )
        graphs = 2 * (copies + len(inputs.queries))  # In either layout.
        size = rows * self._row_bytes + 2 * mask_rows * self._tokens + graphs * graph_bytes
        self._context = Context(ggml, size)

        self._mask, mask = self._create_tensor(F16, self._tokens, mask_rows, 1)
        for index, row in enumerate(mask.view(np.float16).reshape(mask_rows, -1)):
            later_tokens = case.query_tokens - 1 - index % case.query_tokens
            row[case.tokens - later_tokens :] = -np.inf
        storage, memory = self._create_tensor(ggml_type, case.head_dim, rows, 1)
        self._caches = self._fill_caches(storage, memory, copies)

    def _create_tensor(self, ggml_type: int, *sizes: int) -> tuple[int, NDArray[np.uint8]]:
        tensor = self._ggml.new_tensor_3d(self._context.handle, ggml_type, *sizes)
        return tensor, self._context.get_tensor_bytes(tensor)

    def _fill_caches(self, storage: int, memory: NDArray[np.uint8], copies: int) -> list[list[int]]:
        """Stores every copy in `storage`, aligned, and returns each one's key and value views."""
        case = self._inputs.case
        strides = self._row_bytes, self._tokens * self._row_bytes
        aligned = memory[-memory.ctypes.data % _LINE_BYTES :]
        stored = aligned[: copies * 2 * self._heads * strides[1]].reshape(
            copies, 2, case.batch, case.kv_heads, self._tokens, self._row_bytes
        )
        for side, tokens in enumerate((self._inputs.keys, self._inputs.values)):
            stored[:, side, :, :, : case.tokens] = self._quantize_tokens(tokens)
        sizes = case.head_dim, self._tokens, self._heads
        view = partial(self._ggml.view_3d, self._context.handle, storage, *sizes, *strides)
        return [[view(side.ctypes.data - memory.ctypes.data) for side in copy] for copy in stored]

    def _quantize_tokens(self, tokens: NDArray[np.float32]) -> NDArray[np.uint8]:
        heads, length, dim = tokens.shape
        source = np.ascontiguousarray(tokens)
        rows = np.empty((heads, length, self._row_bytes), np.uint8)
        addresses = source.ctypes.data, rows.ctypes.data
        self._ggml.quantize_chunk(self._kind, *addresses, 0, heads * length, dim, None, None)
        return rows

    def create_calls(self, query_rows: int) -> list[Callable[[], NDArray[np.float32]]]:
        """With `query_rows` queries to a head: the query tokens of one head, or of the group."""
        ggml, context, dim = self._ggml, self._context.handle, self._inputs.case.head_dim
        calls: list[Callable[[], NDArray[np.float32]]] = []
        for (k, v), query in schedule_calls(self._caches, list(self._inputs.queries)):
            q, memory = self._create_tensor(F32, dim, query_rows, query.size // (dim * query_rows))
            memory.view(np.float32)[:] = query.ravel()
            out = ggml.flash_attn_ext(context, q, k, v, self._mask, 1 / math.sqrt(dim), 0, 0)
            graph = ggml.new_graph_custom(context, GRAPH_NODES, False)
            ggml.build_forward_expand(graph, out)
            result = (
                self._context.get_tensor_bytes(out).view(np.float32).reshape(query_rows, -1, dim)
            )
            calls.append(partial(self._compute, graph, result.swapaxes(0, 1)))
        return calls

    def _compute(self, graph: int, result: NDArray[np.float32]) -> NDArray[np.float32]:
        if status := self._ggml.backend_graph_compute(self._ggml.backend, graph):
            raise RuntimeError(f"ggml failed with status {status}")
        return result


def _generate_entries(ggml: Ggml, label: str, inputs: Inputs, machine: Machine) -> Iterator[Entry]:
    for type_name, ggml_type in _TYPES.items():
        name = f"{label} {type_name}"
        if ggml_type != F16 and inputs.case.head_dim % BLOCK:
            yield Absent(name, f"the head dimension is no multiple of {BLOCK}")
            continue
        attention = _Attention(ggml, ggml_type, inputs, machine)
        for heads in sorted({1, inputs.case.group}):
            form = "heads" if heads == 1 else "rows"
            calls = attention.create_calls(heads * inputs.case.query_tokens)
            yield create_baseline(
                name, form, inputs, machine, attention.stored_bits, calls, np.array
            )


class _Worker:
    """The state of a worker process, and the functions that it runs."""

    ggml: Ggml
    timers: list[Timer]

    @classmethod
    def load(cls, library: Path, threads: int) -> list[str]:
        cls.ggml = Ggml(library, threads)
        return cls.ggml.get_features()

    @classmethod
    def set_up(cls, label: str, case: Case, directory: Path, machine: Machine) -> list[Entry]:
        """Each candidate's timer stays in this process. The returned ones call it by index."""
        cls.timers = []
        k, v, q, exact = (np.load(path, mmap_mode="r") for path in sorted(directory.iterdir()))
        entries = list(_generate_entries(cls.ggml, label, Inputs(case, k, v, q, exact), machine))
        for entry in entries:
            if isinstance(entry, Candidate):
                cls.timers.append(entry.timer)
                entry.timer = partial(cls.time_round, len(cls.timers) - 1)
        wait_for_idle_threads()
        return entries

    @classmethod
    def time_round(cls, index: int) -> float:
        return cls.timers[index]()


class Build:
    """One build of ggml. Its process lives as long as this object."""

    def __init__(self, directory: Path, label: str, threads: int) -> None:
        self.label, self.library = label, find_library(directory)
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        # An executor that is only garbage-collected closes its pipe in a race with Python's exit.
        weakref.finalize(self, self._process.shutdown)
        self.features = self._call_worker(_Worker.load, self.library, threads)

    def _call_worker(self, function: Callable[..., Result], *arguments: Any) -> Result:
        try:
            return self._process.submit(function, *arguments).result()
        except BrokenProcessPool as error:
            raise RuntimeError(f"{self.library} crashed") from error

    def generate_candidates(self, inputs: Inputs, machine: Machine) -> Iterator[Entry]:
        with TemporaryDirectory() as directory:  # A pipe would take longer than all the rounds.
            arrays: list[Any] = [inputs.keys, inputs.values, inputs.queries, inputs.exact]
            for index, array in enumerate(arrays):
                np.save(Path(directory, str(index)), array)
            entries = self._call_worker(
                _Worker.set_up, self.label, inputs.case, Path(directory), machine
            )
        for entry in entries:
            if isinstance(entry, Candidate):
                entry.timer = partial(self._call_worker, entry.timer)
            yield entry
