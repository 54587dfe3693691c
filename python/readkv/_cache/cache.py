"""A KV cache that owns its memory. It validates and converts arguments for the runtime's cache."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple, Self, Unpack, overload

from .. import _core
from .._options.geometry import (
    CODE_NAMES,
    COMPACT,
    MAX_HEADS,
    Geometry,
    StoredBits,
    resolve_code,
)
from .._options.reader import CODES, ReadBits, StoredPair, make_reader
from .._profile.profile import Profile, load_to_device, resolve_profile
from .._support import checks, views
from .._support.arrays import NUMPY, Library, get_library
from .._support.call import Call
from .._support.device import open_device
from .._support.files import FilePath
from . import cache_file
from .allocator import create_allocator
from .attend import AttendInfo, AttendInputs, AttendOptions, run_attend
from .cache_file import State
from .locks import attach_lock
from .sequence_checks import broadcast_to_batch, require_integers


class PageView(NamedTuple):
    """The arrays of a readkv_cache. They are valid until the cache changes."""

    layout_id: str
    pages: _core.Array
    page_table: _core.Array
    lengths: _core.Array
    #: None unless tokens were dropped.
    starts: _core.Array | None


class Cache:
    """One layer's keys and values, stored as progressive codes in pages that grow as needed.

    Arrays are NumPy, PyTorch or DLPack arrays of shape [batch, heads, tokens, dim], in float32,
    float16 or bfloat16, with any strides. Token 0 of a sequence is the oldest that it holds:
    padding and dropped tokens do not count in lengths, masks, depths or dequantized arrays.

    With device="cuda", host arrays are copied to the GPU and back, and the call waits. PyTorch's
    CUDA tensors are used in place on the current stream, and pages then come from PyTorch's
    allocator. Other CUDA arrays are used in place on the default stream, and the call waits.

    The first call with each dtype, query head count, reader, budget, mask or RoPE compiles a kernel
    or loads it from the disk cache. Kernels run without the GIL, and calls from several threads are
    serialized. A forked child can use a CPU cache. A rejected call changes nothing, and an edit
    that an exception interrupts leaves the old contents or the new.

    Use a Plan in CUDA graphs. During a capture, `append` raises ValueError, and so does an `attend`
    that must first apply an edit. A captured `attend` is valid only until the cache changes.

    `copy.deepcopy` copies the pages, and shares the profile and the kernels. A pickled cache is
    restored on the device that it was on.
    """

    _lock: _core.RecursiveLock

    def __init__(
        self,
        kv_heads: int,
        head_dim: int,
        batch: int = 1,
        stored_bits: StoredBits = 8,
        profile: Profile | None = None,
        device: object = "cpu",
        *,
        value_dim: int | None = None,
        code: str | None = None,
    ) -> None:
        """Creates an empty cache, without compiling.

        Args:
            stored_bits: 1 to 8, a (key, value) pair, or "compact". Compact storage has 4 bits for a
                value and a mean of 5.25 for a key, the most for its first channels, so it needs a
                profile from `Profile.fit(k, v, queries, stored_bits="compact")`.
            profile: None selects an automatic profile: `Profile.rotation`, with a mean for heads
                whose keys or values share an offset, and a whitening basis for keys that lie in
                few directions. Until 128 tokens have been appended, the cache keeps float copies
                of them in host memory, and fits again whenever their number has doubled. The
                profile is then final until the cache is empty. One append per 64 tokens is then
                inspected, and raises ValueError if its error would triple, as RoPE can cause for
                large keys. The appends of the first 128 tokens and inspected ones wait for a GPU.
            device: "cpu", "cuda", "cuda:N" or a torch.device.
            value_dim: The dimension of values, if it differs from `head_dim`.
            code: "uniform" or "lloyd". None selects the uniform code if the profile has token
                scales and `stored_bits` are even or compact.
        """
        geometry = Geometry.from_options(kv_heads, head_dim, value_dim, stored_bits)
        batch = checks.require_integer("batch", batch, 1, _core.MAX_ROWS)
        has_token_scales = profile is None or resolve_profile(geometry, profile).token_scales
        code = resolve_code(code, geometry.stored_bits, has_token_scales)
        opened = open_device(device)
        handle = _core.ManagedCache.create(
            opened,
            geometry.kv_heads,
            geometry.key_dim,
            geometry.value_dim,
            batch,
            geometry.stored_bits,
            CODES[code],
            None if profile is None else load_to_device(opened, profile),
            create_allocator(opened),
        )
        self._attach_handle(handle, opened, profile)

    def _attach_handle(
        self, handle: _core.ManagedCache, device: _core.Device, profile: Profile | None
    ) -> None:
        info = handle.get_info()
        stored = _convert_stored_bits(info.stored_bits)
        code = CODE_NAMES[info.code]
        self._geometry = Geometry(info.kv_heads, info.key_dim, info.value_dim, stored, code)
        self._handle, self._device, self._is_on_gpu = handle, device, device.name != "cpu"
        #: The runtime's profile revision, and the Profile for it.
        self._cached_profile = None if profile is None else (0, profile)
        #: The library and the device of the last append, which `dequantize` uses for its results.
        self._last_input: tuple[Library, str] = (NUMPY, "cpu")
        #: The type of the last keys, if the extension can view such arrays itself.
        self._direct_type: type | None = None
        #: The shape, dtype and device of the last valid queries.
        self._last_query_signature: tuple[tuple[int, ...], str, str] | None = None
        attach_lock(self)

    def _get_info(self) -> _core.CacheInfo:
        with self._lock:
            return self._handle.get_info()

    @property
    def kv_heads(self) -> int:
        return self._geometry.kv_heads

    @property
    def head_dim(self) -> int:
        return self._geometry.key_dim

    @property
    def value_dim(self) -> int:
        return self._geometry.value_dim

    @property
    def stored_bits(self) -> StoredPair:
        """The mean bits stored of a key and of a value."""
        return self._geometry.stored_bits

    @property
    def code(self) -> str:
        """The code in use: "uniform" or "lloyd"."""
        return self._geometry.code

    @property
    def page_tokens(self) -> int:
        """The tokens in one page."""
        return self._get_info().page_tokens

    @property
    def batch(self) -> int:
        return self._get_info().batch

    @property
    def profile(self) -> Profile:
        """The profile of the stored codes. An automatic one can change in the first 128 tokens."""
        with self._lock:
            revision = self._handle.get_info().profile_revision
            if self._cached_profile is None or self._cached_profile[0] != revision:
                if revision == 0:
                    profile = resolve_profile(self._geometry, None)
                else:
                    tensors, token_scales, fitted_bits = self._handle.copy_profile()
                    stored = fitted_bits and _convert_stored_bits(fitted_bits)
                    profile = Profile(*tensors, token_scales, stored)
                self._cached_profile = revision, profile
            return self._cached_profile[1]

    @property
    def device(self) -> str:
        return self._device.name

    @property
    def lengths(self) -> list[int]:
        """The tokens that each sequence holds."""
        with self._lock:
            return self._handle.get_lengths()

    @property
    def nbytes(self) -> int:
        """The size of the pages in use. A page that sequences share counts once."""
        return self._get_info().used_bytes

    @property
    def reserved_bytes(self) -> int:
        """The size of the page pool.

        It exceeds `nbytes` by up to an eighth while the cache grows, and by about half after `crop`
        or `drop`. A GPU's pool is resized by copying, which briefly needs memory for both.
        """
        return self._get_info().reserved_bytes

    def __repr__(self) -> str:
        return (
            f"<readkv.Cache of {self.batch} x {self.kv_heads} x {max(self.lengths)} x "
            f"{self.head_dim} at {self.stored_bits} bits of the {self.code} code on {self.device}>"
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        duplicate = object.__new__(type(self))
        with self._lock:
            vars(duplicate).update(vars(self), _handle=self._handle.copy())
        attach_lock(duplicate)
        return duplicate

    def __copy__(self) -> Self:
        return self.__deepcopy__({})

    def __getstate__(self) -> dict[str, Any]:
        tensors, settings = self._export_state()
        state = {"tensors": dict(tensors), "settings": settings, "device": self.device}
        return state | {"format_version": cache_file.VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        checks.require_integer("format_version", state["format_version"], 1, cache_file.VERSION)
        self._import_state(State(state["tensors"], state["settings"]), state["device"], None)

    def save(self, path: FilePath) -> None:
        """Atomically writes the exact codes and the profile to a safetensors file.

        The file opens on every target, in every later release and with the C API.
        """
        with self._lock:
            self._handle.save(os.fsencode(path))

    @classmethod
    def load(cls, path: FilePath, device: object = "cpu") -> Self:
        """Opens a saved cache. Raises ValueError if the file is damaged."""
        opened, cache = open_device(device), object.__new__(cls)
        handle = _core.ManagedCache.load(opened, os.fsencode(path), create_allocator(opened))
        cache._attach_handle(handle, opened, None)
        return cache

    def _export_state(self, include_profile: bool = True) -> State:
        """A copy of the contents that does not depend on the target."""
        with self._lock:
            archive = self._handle.export_archive(include_profile)
        return cache_file.get_sections(archive)[_core.CACHE_SECTION]

    @classmethod
    def _from_state(cls, state: State, device: object, profile: Profile | None = None) -> Self:
        """`profile` is for a state that was exported without its own."""
        cache = object.__new__(cls)
        cache._import_state(state, device, profile)
        return cache

    def _import_state(self, state: State, device: object, profile: Profile | None) -> None:
        opened = open_device(device)
        handle = _core.ManagedCache.import_section(
            opened,
            *cache_file.resolve_section(state),
            None if profile is None else load_to_device(opened, profile),
            create_allocator(opened),
        )
        self._attach_handle(handle, opened, profile)

    def append(
        self,
        k: Any,
        v: Any,
        *,
        counts: Sequence[int] | None = None,
        rope: tuple[Any, Any] | None = None,
        interleaved: bool = False,
    ) -> None:
        """Encodes [batch, kv_heads, tokens, dim] keys and values at the end of every sequence.

        Args:
            counts: For each sequence, how many of its last tokens to store. The others are left
                padding.
            rope: cos and sin, each [batch or 1, tokens, r] or [tokens, r], by which to rotate the
                first r channels of the keys. Channel c pairs with c + r / 2. Without it, the keys
                must already be rotated.
            interleaved: Channel 2k pairs with 2k + 1 instead.
        """
        if type(k) is self._direct_type and counts is None and rope is None:
            # A decode step. If the runtime rejects it, the general path raises the error.
            stream = self._last_input[0].get_stream(self.device) if self._is_on_gpu else 0
            if self._handle.try_append(self._lock, k, v, stream):
                return
        with self._lock:
            self._validate_and_append(k, v, counts, rope, interleaved)

    def _validate_and_append(
        self, k: Any, v: Any, counts: Sequence[int] | None, rope: Any, interleaved: bool
    ) -> None:
        library = get_library(k, "k")
        keys = library.view_input(k, "k")
        checks.require_float_type("k", keys.dtype)
        self._check_array_device("k", keys.device)
        call = Call(self._device, library, keys.device)
        values = call.view_input(v, "v")
        if values.dtype != keys.dtype:
            raise TypeError(f"v: expected {keys.dtype}, as k is, got {values.dtype}")
        if values.device != keys.device:
            raise ValueError(f"v: expected an array on {keys.device}, got one on {values.device}")
        checks.require_shape("k", keys.shape, self.batch, self.kv_heads, "tokens", self.head_dim)
        checks.require_shape("v", values.shape, *keys.shape[:3], self.value_dim)
        if counts is not None:
            counts = broadcast_to_batch("counts", counts, keys.shape[0], keys.shape[2])
        cos = sin = None
        if rope is not None:
            cos, sin = (
                views.broadcast_rope_table(
                    name, call.stage_input(call.view_float32(table, name)), keys
                )
                for name, table in checks.require_rope_tables(rope).items()
            )
        interleaved = rope is not None and checks.require_bool("interleaved", interleaved)
        arrays = call.stage_broadcast_input(keys), call.stage_broadcast_input(values)
        self._direct_type = None
        self._handle.append(*arrays, call.stream, counts, cos, sin, interleaved)
        self._last_input = library, keys.device
        if library.is_direct and keys.device == self.device:
            self._direct_type = type(k)
        call.finish()

    @overload
    def attend(
        self,
        q: Any,
        read_bits: ReadBits = ...,
        *,
        return_info: Literal[False] = ...,
        **options: Unpack[AttendOptions],
    ) -> Any: ...

    @overload
    def attend(
        self,
        q: Any,
        read_bits: ReadBits = ...,
        *,
        return_info: Literal[True],
        **options: Unpack[AttendOptions],
    ) -> tuple[Any, AttendInfo]: ...

    def attend(
        self,
        q: Any,
        read_bits: ReadBits = None,
        *,
        tolerance: float | None = None,
        scale: float | None = None,
        window: int | None = None,
        softcap: float | None = None,
        sinks: Any = None,
        alibi: Any = None,
        mask: Any = None,
        causal: bool = True,
        reader: str = "adaptive",
        budget: str = "split",
        recent: int = 0,
        depth_rule: str | None = None,
        bits_read: Any = None,
        return_info: bool = False,
    ) -> Any:
        """Attends with [batch, q_heads, tokens, dim] queries, those of each sequence's last tokens.

        The result has the queries' library, dtype and device, and no gradient. A query that sees no
        token gives 0 and an lse of -inf. One that sees a NaN or an infinity gives NaN.

        Args:
            read_bits: Mean bits to read of each scalar, as a (key, value) pair or as one rate,
                which gives keys 3 of 4 bits up to a rate of 2 and half from a rate of 4. Fractions
                are allowed. Without it or a tolerance, all stored bits are read.
            tolerance: The RMS error of a head's output to aim for, relative to the RMS of the
                values. It is an estimate, not a bound. It requires the uniform code, and excludes
                `read_bits`, `recent`, `depth_rule` and other readers and budgets.
            scale: Of the logits; 1 / sqrt(head_dim) by default.
            window: The tokens that a query sees, including its own.
            softcap: Logits become softcap * tanh(logit / softcap).
            sinks: [q_heads]: one more logit in each head's softmax.
            alibi: [q_heads]: a logit is reduced by this times the distance, after the soft cap.
            mask: Boolean, broadcast to [batch, q_heads, q_tokens, max(lengths)]. False hides a
                token, in addition to those that `causal` and `window` hide.
            causal: False lets a query also see the later tokens of its sequence. `window` then
                limits only the earlier ones.
            reader: "adaptive" chooses depths from 0 to the stored bits for each query.
                "restricted" reads at least one digit (2 bits of the uniform code, 1 of the Lloyd
                code), gives tokens 2k and 2k + 1 the same value depth, splits one rate evenly, and
                supports no mask. "full" reads all stored bits, and shares reads among queries.
            budget: "split" gives each KV head a key budget, and each split of its pages a value
                budget. "head" has one value budget for each KV head, and takes several passes.
                "pooled" shares both budgets among a query's KV heads.
            recent: All stored bits of the keys of up to this many (0 to 64) of the latest tokens
                are read, within the same budget. Not for the restricted reader.
            depth_rule: MLIR text with functions that change the adaptive reader's depths. Without
                `read_bits`, the rates are the stored bits.
            bits_read: An array to fill as AttendInfo.bits_read, which costs far less than
                `return_info` and excludes it.
            return_info: Whether to return an AttendInfo after the output.
        """
        geometry = self._geometry
        resolved_reader = make_reader(
            geometry.stored_bits,
            read_bits,
            reader,
            budget,
            scale,
            window,
            softcap,
            causal,
            recent,
            geometry.code,
            tolerance,
            depth_rule,
        )
        library = get_library(q, "q")
        queries = library.view_input(q, "q")
        shape, dtype, array_device = signature = queries.shape, queries.dtype, queries.device
        bits_read_view = None
        if bits_read is not None:
            if return_info:
                raise ValueError("bits_read: expected None with return_info, which includes it")
            bits_read_view = get_library(bits_read, "bits_read").view(bits_read, "bits_read")
        with self._lock:
            if signature != self._last_query_signature:
                self._check_queries(queries)
                self._last_query_signature = signature
            is_direct = library.is_direct and (array_device != "cpu") == self._is_on_gpu
            if is_direct and sinks is None and alibi is None and mask is None and not return_info:
                # A decode step. It needs no staging, and a Call would double its overhead.
                stream = library.get_stream(array_device) if self._is_on_gpu else 0
                output_shape = *shape[:3], geometry.value_dim
                output, view = library.create_empty(output_shape, dtype, array_device)
                self._handle.attend(queries, view, resolved_reader, stream, bits_read_view)
                return output
            call = Call(self._device, library, array_device)
            inputs = AttendInputs(sinks, alibi, mask, bits_read_view)
            return run_attend(self._handle, call, queries, resolved_reader, inputs, return_info)

    def _check_queries(self, queries: _core.Array) -> None:
        checks.require_float_type("q", queries.dtype)
        self._check_array_device("q", queries.device)
        checks.require_shape("q", queries.shape, self.batch, "q_heads", "tokens", self.head_dim)
        q_heads = checks.require_integer("q_heads", queries.shape[1], 1, MAX_HEADS)
        checks.require_head_multiple(q_heads, self.kv_heads)

    def _check_array_device(self, name: str, array_device: str) -> None:
        if array_device not in ("cpu", self.device):
            raise ValueError(
                f"{name}: expected an array on {self.device}, got one on {array_device}"
            )

    def dequantize(self, bits: int | None = None) -> tuple[Any, Any]:
        """Dequantizes keys and values from the first `bits` bits of their codes, or from all.

        They are float32 arrays of the library and device of the last append, with zeros past the
        end of a sequence.
        """
        bits = self._geometry.resolve_prefix_bits(bits)
        with self._lock:
            call, lengths = Call(self._device, *self._last_input), self.lengths
            shape, is_ragged = (len(lengths), self.kv_heads, max(lengths)), len(set(lengths)) > 1
            k, keys = call.create_result((*shape, self.head_dim), "float32", zeroed=is_ragged)
            v, values = call.create_result((*shape, self.value_dim), "float32", zeroed=is_ragged)
            self._handle.dequantize(bits, keys, values, call.stream)
            call.finish()
        return call.publish(k), call.publish(v)

    def _dequantize_range(
        self, sequence: int, start: int, stop: int, library: Library
    ) -> tuple[Any, Any]:
        """The tokens from `start` to `stop` of one sequence, on the cache's device."""
        bits, shape = self._geometry.resolve_prefix_bits(None), (1, self.kv_heads, stop - start)
        with self._lock:
            call = Call(self._device, library, self.device)
            k, keys = call.create_result((*shape, self.head_dim), "float32")
            v, values = call.create_result((*shape, self.value_dim), "float32")
            self._handle.dequantize_range(
                sequence, start, stop - start, bits, keys, values, call.stream
            )
            call.finish()
        return call.publish(k), call.publish(v)

    def crop(self, length: int | Sequence[int]) -> None:
        """Keeps at most the first `length` tokens of each sequence, which may have its own."""
        with self._lock:
            self._handle.crop(broadcast_to_batch("length", length, self.batch))

    def drop(self, count: int | Sequence[int]) -> None:
        """Removes at most the oldest `count` tokens of each sequence, which may have its own.

        Pages that no sequence needs are freed, so a sliding window runs in bounded memory. Keys
        keep the rotation that they were stored with.
        """
        with self._lock:
            self._handle.drop(broadcast_to_batch("count", count, self.batch))

    def select(self, rows: Sequence[int]) -> None:
        """Sequence i becomes the old sequence `rows[i]`, as in beam search.

        Copies of a sequence share each page until one of them appends to it.
        """
        with self._lock:
            sequences = require_integers("rows", rows, self.batch - 1)
            checks.require_integer("len(rows)", len(sequences), 1, _core.MAX_ROWS)
            self._last_query_signature = None
            self._handle.select(sequences)

    def _get_page_view(self, stream: int = 0) -> PageView:
        with self._lock:
            return PageView(*self._handle.get_view(False, stream))

    @contextmanager
    def _lock_pages(
        self, layout_id: str | None, stream: int, is_written: bool
    ) -> Iterator[PageView]:
        """Prevents edits while a Kernel with the page layout `layout_id` uses the pages."""
        with self._lock:
            view = self._get_page_view(stream)
            if layout_id != view.layout_id:
                raise ValueError(f"expected a cache of layout {layout_id}, got {view.layout_id}")
            if view.starts is not None:
                raise ValueError("expected a cache with no dropped tokens, got one with some")
            yield PageView(*self._handle.get_view(True, stream)) if is_written else view

    def _describe_plans(self) -> list[dict[str, Any]]:
        """The plans that the cache has used, from the least to the most recently used."""
        with self._lock:
            plans: list[dict[str, Any]] = json.loads(self._handle.describe_plans())
        return plans


def _convert_stored_bits(bits: tuple[float, float]) -> StoredPair:
    return COMPACT if bits == COMPACT else (int(bits[0]), int(bits[1]))
