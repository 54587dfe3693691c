"""The paged interface, for engines that own their memory."""

import json
import os
from collections.abc import Iterable
from typing import Any

from .. import _core
from .._options.geometry import DEFAULT_KERNELS, Geometry, StoredBits, Variant, get_kernel_mask
from .._options.reader import ReadBits, Scalars, make_reader
from .._profile.profile import Profile, load_to_device, resolve_profile
from .._support import checks, views
from .._support.arrays import Library, export, get_library
from .._support.device import allocate, open_device

PagedCache = _core.PagedCache


class Plan:
    """The kernels for one geometry on one device. Only creating a plan compiles or loads.

    Arrays must be on the plan's device and are used in place. Work on a GPU is queued on `stream`,
    a CUstream's address, and is not waited for; by default that is PyTorch's current stream for
    its tensors, and else the default stream. A call given a `workspace` allocates nothing, so it
    can be captured in a CUDA graph. Several threads may use a plan, each with its own workspace.

    With `slots` or `query_starts`, arrays may come as a server packs them: keys, values, queries
    and outputs as [tokens, heads, dim], and the others without their batch axis.
    """

    def __init__(
        self,
        *,
        q_heads: int,
        kv_heads: int,
        head_dim: int,
        value_dim: int | None = None,
        stored_bits: StoredBits = 8,
        code: str | None = None,
        dtype: object = "float32",
        device: object = "cpu",
        kernels: Iterable[str] = DEFAULT_KERNELS,
        reader: str = "adaptive",
        budget: str = "split",
        query_block: int = 1,
        mask: bool = False,
        slots: bool = False,
        rope: bool = False,
        depth_rule: str | None = None,
        workspace_limit: int | None = None,
        kernel_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        """Compiles or loads the kernels. The sizes and `stored_bits` are as for Cache.

        Args:
            code: "uniform" or "lloyd". None selects the uniform code if `stored_bits` are even.
                The uniform code stores token scales with any profile.
            dtype: Of the keys, values, queries and outputs: float32, float16 or bfloat16.
            kernels: Any of "append", "attend", "dequantize" and "merge".
            reader: As for Cache.attend, but fixed. "tolerance" is for calls that pass a tolerance
                instead of a rate.
            budget, depth_rule: As for Cache.attend, but fixed.
            query_block: Query tokens that share each read. More than 1 need the full reader.
            mask, slots, rope: Whether every call passes that argument.
            workspace_limit: A call is divided into several launches to keep its workspace within
                this many bytes; 256 MiB by default.
            kernel_dir: A directory that `readkv compile` wrote, to load instead of compiling.
        """
        variant = Variant.from_options(reader, budget, query_block, mask, slots, rope, depth_rule)
        self._reader = reader
        self._geometry = Geometry.from_options(kv_heads, head_dim, value_dim, stored_bits, code)
        self._kernels = get_kernel_mask(kernels)
        dtype_name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
        options = self._geometry.create_plan_options(
            q_heads, dtype_name, self._kernels, variant, workspace_limit, kernel_dir
        )
        self._device = open_device(device)
        self._plan = _core.Plan(self._device, options)

    @classmethod
    def why_unsupported(cls, **options: Any) -> str | None:
        """The reason why Plan(**options) is rejected, or None. A plan that works is compiled."""
        try:
            cls(**options)
        except (ValueError, _core.UnavailableError) as error:
            return str(error)
        return None

    @property
    def device(self) -> str:
        return self._device.name

    @property
    def code(self) -> str:
        """The code in use: "uniform" or "lloyd"."""
        return self._geometry.code

    @property
    def page_tokens(self) -> int:
        """A page holds this many tokens of one sequence, for all KV heads."""
        return self._plan.page_tokens

    @property
    def page_bytes(self) -> int:
        return self._plan.page_bytes

    @property
    def layout_id(self) -> str:
        """Plans with equal layout ids can use each other's pages.

        For the uniform code, that includes a CPU plan and a GPU plan.
        """
        return self._plan.layout_id

    def describe(self) -> dict[str, Any]:
        """The device, and each kernel's launch data and origin."""
        description: dict[str, Any] = json.loads(self._plan.describe())
        return description

    def workspace_size(
        self,
        batch: int,
        tokens: int,
        table_width: int,
        kernels: Iterable[str] | None = None,
        *,
        window: int | None = None,
        causal: bool = True,
        total_tokens: int | None = None,
    ) -> int:
        """The bytes that suffice for calls with up to `tokens` keys or queries a sequence.

        Packed calls have a `batch` of 1. The last three options are those of attend.
        """
        return self._plan.workspace_size(
            self._kernels if kernels is None else get_kernel_mask(kernels),
            checks.require_integer("batch", batch, 0, _core.MAX_ROWS),
            checks.require_integer("tokens", tokens, 0, _core.MAX_TOKENS),
            checks.require_integer("table_width", table_width, 1, _core.MAX_TOKENS),
            self._create_scalars(None, None, window, None, causal),
            _check_total_tokens(total_tokens),
        )

    def allocate(self, *shape: int) -> Any:
        """Uninitialized bytes on the device, aligned for use as pages or as a workspace.

        They come as a NumPy array on the CPU, and as a DLPack array on a GPU.
        """
        sizes = [checks.require_integer("shape", size, 0, 2**48) for size in shape]
        return export(allocate(self._device, sizes, "uint8"))

    def view(self, array: Any) -> Any:
        """Converts an array once, for many calls. Any argument but `q` and `k` accepts the result.

        It shares the array's memory and keeps it alive.
        """
        return _view_array(array, "array", 0)

    def bind(
        self,
        pages: Any,
        page_table: Any = None,
        lengths: Any = None,
        profile: Profile | None = None,
        *,
        starts: Any = None,
    ) -> PagedCache:
        """Describes the caller's cache. Arrays are not copied, so later calls see their changes.

        Args:
            pages: uint8 [pages, page_bytes], with address and stride multiples of 64.
            page_table: int32 [batch, table_width].
            lengths: int32 [batch], counting the tokens of the current call. Only an append
                by slots needs neither this nor the table.
            profile: Profile.rotation by default. A plan never inspects the tokens, so a real model
                needs a fitted profile.
            starts: int32 [batch], the position of each sequence's oldest token. Pages before it
                may be freed. Masks, depths and `dequantize` still count from position 0.
        """
        return PagedCache(
            load_to_device(self._device, resolve_profile(self._geometry, profile)),
            _view_array(pages, "pages", 0),
            _view_optional(page_table, "page_table", 0),
            _view_optional(lengths, "lengths", 0),
            _view_optional(starts, "starts", 0),
        )

    def append(
        self,
        cache: PagedCache,
        k: Any,
        v: Any,
        *,
        counts: Any = None,
        slots: Any = None,
        rope: tuple[Any, Any] | None = None,
        interleaved: bool = False,
        workspace: Any = None,
        stream: int | None = None,
    ) -> None:
        """Stores [batch, kv_heads, n, dim] keys and values as the last n tokens of each sequence.

        Args:
            counts: int32 [batch]. Only this many of each sequence's last tokens are stored.
            slots: int64 [batch, n]: page * page_tokens + offset for each token, or -1 to skip it.
            rope, interleaved: As for Cache.append, with float32 tables.
        """
        stream = self._resolve_stream(get_library(k, "k"), stream)
        is_packed = slots is not None
        keys = _view_tokens(k, "k", stream, is_packed)
        cos = sin = None
        if rope is not None:
            checks.require_shape("k", keys.shape, "batch", "kv_heads", "tokens", "dim")
            cos, sin = (
                views.broadcast_rope_table(name, _view_array(table, name, stream), keys)
                for name, table in checks.require_rope_tables(rope).items()
            )
        self._plan.append(
            cache,
            keys,
            _view_tokens(v, "v", stream, is_packed),
            stream,
            _view_optional(counts, "counts", stream),
            cos,
            sin,
            checks.require_bool("interleaved", interleaved),
            _view_batched(slots, "slots", stream, 2, is_packed),
            _view_optional(workspace, "workspace", stream),
        )

    def attend(
        self,
        cache: PagedCache,
        q: Any,
        out: Any,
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
        recent: int = 0,
        query_starts: Any = None,
        total_tokens: int | None = None,
        lse: Any = None,
        key_depths: Any = None,
        value_depths: Any = None,
        bits_read: Any = None,
        page_key_depths: Any = None,
        workspace: Any = None,
        stream: int | None = None,
    ) -> None:
        """As Cache.attend, but writes `out` and any of AttendInfo's arrays that are given.

        Args:
            read_bits: None gives the plan's reader a budget of all stored bits.
            tolerance: For a plan with reader="tolerance". None gives it the default, 0.01.
            query_starts: int32 [sequences + 1]. The queries of all sequences are packed in a batch
                of 1, and sequence r has those from query_starts[r] to query_starts[r + 1].
            total_tokens: An upper bound on the tokens that the queries see, summed, before the
                mask. With head budgets, a GPU then needs workspace only for those.
            lse, key_depths, value_depths, bits_read, page_key_depths: Arrays to fill, shaped as
                in AttendInfo. `page_key_depths` needs a tolerance.
        """
        stream = self._resolve_stream(get_library(q, "q"), stream)
        is_packed = query_starts is not None
        queries = _view_tokens(q, "q", stream, is_packed)
        if mask is not None:
            checks.require_shape("q", queries.shape, "batch", "q_heads", "tokens", "dim")
            mask = _view_array(mask, "mask", stream)
            columns = mask.shape[-1] if mask.shape and mask.shape[-1] != 1 else _core.MAX_TOKENS
            mask = views.broadcast_mask(mask, *queries.shape[:3], columns)
        self._plan.attend(
            cache,
            queries,
            _view_tokens(out, "out", stream, is_packed),
            self._create_scalars(read_bits, scale, window, softcap, causal, recent, tolerance),
            _check_total_tokens(total_tokens),
            stream,
            _view_optional(sinks, "sinks", stream),
            _view_optional(alibi, "alibi", stream),
            mask,
            _view_optional(query_starts, "query_starts", stream),
            _view_batched(lse, "lse", stream, 3, is_packed),
            _view_batched(key_depths, "key_depths", stream, 4, is_packed),
            _view_batched(value_depths, "value_depths", stream, 4, is_packed),
            _view_batched(bits_read, "bits_read", stream, 4, is_packed),
            _view_batched(page_key_depths, "page_key_depths", stream, 5, is_packed),
            _view_optional(workspace, "workspace", stream),
        )

    def merge(
        self,
        out_a: Any,
        lse_a: Any,
        out_b: Any,
        lse_b: Any,
        out: Any,
        lse: Any = None,
        *,
        workspace: Any = None,
        stream: int | None = None,
    ) -> None:
        """As readkv.merge, but writes `out` and `lse`, which may be the arrays of either part."""
        stream = self._resolve_stream(get_library(out_a, "out_a"), stream)
        self._plan.merge(
            _view_tokens(out_a, "out_a", stream, True),
            views.add_batch_axis(_view_array(lse_a, "lse_a", stream), 3),
            _view_tokens(out_b, "out_b", stream, True),
            views.add_batch_axis(_view_array(lse_b, "lse_b", stream), 3),
            _view_tokens(out, "out", stream, True),
            _view_batched(lse, "lse", stream, 3, True),
            stream,
            _view_optional(workspace, "workspace", stream),
        )

    def dequantize(
        self,
        cache: PagedCache,
        k: Any,
        v: Any,
        bits: int | None = None,
        *,
        workspace: Any = None,
        stream: int | None = None,
    ) -> None:
        """Writes float32 [batch, kv_heads, at least the longest length, dim] arrays."""
        stream = self._resolve_stream(get_library(k, "k"), stream)
        self._plan.dequantize(
            cache,
            self._geometry.resolve_prefix_bits(bits),
            _view_array(k, "k", stream),
            _view_array(v, "v", stream),
            stream,
            _view_optional(workspace, "workspace", stream),
        )

    def _create_scalars(
        self,
        read_bits: ReadBits,
        scale: float | None,
        window: int | None,
        softcap: float | None,
        causal: bool,
        recent: int = 0,
        tolerance: float | None = None,
    ) -> Scalars:
        if tolerance is not None and self._reader != "tolerance":
            raise ValueError(
                f'tolerance: expected a plan with reader="tolerance", got one with {self._reader!r}'
            )
        stored, code = self._geometry.stored_bits, self._geometry.code
        return make_reader(
            stored,
            read_bits,
            self._reader,
            "split",
            scale,
            window,
            softcap,
            causal,
            recent,
            code,
            tolerance,
        ).scalars

    def _resolve_stream(self, library: Library, stream: int | None) -> int:
        if stream is not None:
            return checks.require_integer("stream", stream, 0, 2**64 - 1)
        device = self._device.name
        return 0 if device == "cpu" else library.get_stream(device)


def _view_array(array: Any, name: str, stream: int) -> _core.Array:
    if type(array) is _core.Array:
        return array
    return get_library(array, name).view(array, name, stream)


def _view_optional(array: Any, name: str, stream: int) -> _core.Array | None:
    return None if array is None else _view_array(array, name, stream)


def _view_tokens(array: Any, name: str, stream: int, is_packed: bool) -> _core.Array:
    view = _view_array(array, name, stream)
    return views.to_batch_layout(view) if is_packed else view


def _view_batched(
    array: Any, name: str, stream: int, rank: int, is_packed: bool
) -> _core.Array | None:
    if array is None:
        return None
    view = _view_array(array, name, stream)
    return views.add_batch_axis(view, rank) if is_packed else view


def _check_total_tokens(tokens: int | None) -> int:
    return 0 if tokens is None else checks.require_integer("total_tokens", tokens, 0, 2**62)
