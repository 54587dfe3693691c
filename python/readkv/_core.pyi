"""The C API (include/readkv/readkv.h), nearly one to one. Streams are CUstream addresses."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

APPEND: int
ATTEND: int
DEQUANTIZE: int
MERGE: int
ADAPTIVE: int
RESTRICTED: int
FULL: int
TOLERANCE: int
DEFAULT_TOLERANCE: float
CODE_AUTO: int
CODE_UNIFORM: int
CODE_LLOYD: int
BUDGET_SPLIT: int
BUDGET_HEAD: int
BUDGET_POOLED: int
MAX_TOKENS: int
MAX_ROWS: int
MAX_RECENT: int
ARCHIVE_VERSION: int
CACHE_SECTION: str
NOISE_BITS: int
COMPACT_BITS: tuple[float, int]

#: Bits of a key and of a value.
_BitPair = tuple[float, float]

#: key_bits, value_bits, scale, softcap, window, non_causal, recent and tolerance.
_Scalars = tuple[float, float, float | None, float, int, bool, int, float]

#: The reader, the budget, the scalars and the depth rule.
_Reader = tuple[int, int, _Scalars, str | None]

#: Given a size, returns device memory and the stream on which its reuse is ordered, if any.
_Allocator = Callable[[int], tuple[Array, int | None]]

class CompileError(ValueError): ...
class UnavailableError(RuntimeError): ...
class OutOfMemoryError(MemoryError): ...
class DeviceError(RuntimeError): ...

class Array:
    """A view of a DLPack array or capsule. `name` is used in error messages."""

    def __init__(self, source: object, name: str, bfloat16: bool = False) -> None: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    @property
    def device(self) -> str: ...
    @property
    def address(self) -> int: ...
    @property
    def writable(self) -> bool: ...
    def strided(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Array:
        """Another view of the memory. Strides and `offset` count elements, and are not checked."""

    def dlpack(self) -> Any:
        """The same memory, as an object that has `__dlpack__`."""

    def numpy(self) -> NDArray[Any]:
        """The same host memory. bfloat16 shows as uint16."""

class Device:
    def __init__(self, name: str, threads: int = 0, gomp_parallel: int = 0) -> None:
        """With the address of OpenMP's GOMP_parallel, the CPU's kernels run on its threads."""

    @property
    def name(self) -> str: ...
    def copy(self, destination: Array, source: Array, stream: int) -> None:
        """Queues a copy between contiguous arrays, of which one may be on the host."""

    def download(self, array: Array, stream: int) -> Array:
        """A finished copy on the host, with the same strides."""

    def zero(self, array: Array, stream: int) -> None: ...
    def synchronize(self, stream: int) -> None: ...

class Buffer:
    """Uninitialized device memory."""

    def __init__(self, device: Device, nbytes: int) -> None: ...
    def create_view(self, dtype: str, shape: Sequence[int]) -> Array: ...

class Profile:
    def __init__(
        self,
        device: Device,
        key_mean: NDArray[np.float32],
        key_basis: NDArray[np.float32],
        value_mean: NDArray[np.float32],
        value_basis: NDArray[np.float32],
        token_scales: bool,
        fitted_bits: _BitPair | None,
    ) -> None: ...

class ProfileFile:
    @staticmethod
    def open(path: bytes) -> ProfileFile: ...
    @staticmethod
    def parse(content: bytes) -> ProfileFile: ...
    @staticmethod
    def compute_checksum(content: bytes) -> str: ...
    def get_metadata(self) -> str: ...
    def copy_tensors(self, layer: int) -> tuple[NDArray[np.float32], ...]:
        """key_mean, key_basis, value_mean and value_basis."""

    def get_rates(self, layer: int, read_bits: float, stored_bits: _BitPair) -> _BitPair: ...
    def is_sensitive(self, layer: int, key_bits: float) -> bool: ...

class PagedCache:
    def __init__(
        self,
        profile: Profile,
        pages: Array,
        page_table: Array | None,
        lengths: Array | None,
        starts: Array | None,
    ) -> None: ...

class PlanOptions:
    def __init__(
        self,
        q_heads: int,
        kv_heads: int,
        key_dim: int,
        value_dim: int,
        key_stored_bits: int,
        value_stored_bits: int,
        compact: bool,
        code: int,
        dtype: str,
        kernels: int,
        variant: tuple[int, int, int, bool, bool, bool, str | None],
        workspace_limit: int | None,
        kernel_dir: str | None,
    ) -> None: ...

class Plan:
    """A call with no workspace uses the device's workspace pool."""

    def __init__(self, device: Device, options: PlanOptions) -> None: ...
    @property
    def code(self) -> int: ...
    @property
    def page_tokens(self) -> int: ...
    @property
    def page_bytes(self) -> int: ...
    @property
    def layout_id(self) -> str: ...
    def describe(self) -> str: ...
    def workspace_size(
        self,
        kernels: int,
        batch: int,
        tokens: int,
        table_width: int,
        scalars: _Scalars,
        total_tokens: int,
    ) -> int: ...
    def append(
        self,
        cache: PagedCache,
        keys: Array,
        values: Array,
        stream: int,
        counts: Array | None = None,
        cos: Array | None = None,
        sin: Array | None = None,
        interleaved: bool = False,
        slots: Array | None = None,
        workspace: Array | None = None,
    ) -> None: ...
    def attend(
        self,
        cache: PagedCache,
        queries: Array,
        output: Array,
        scalars: _Scalars,
        total_tokens: int,
        stream: int,
        sinks: Array | None = None,
        alibi: Array | None = None,
        mask: Array | None = None,
        query_starts: Array | None = None,
        lse: Array | None = None,
        key_depths: Array | None = None,
        value_depths: Array | None = None,
        bits_read: Array | None = None,
        page_key_depths: Array | None = None,
        workspace: Array | None = None,
    ) -> None: ...
    def merge(
        self,
        out_a: Array,
        lse_a: Array,
        out_b: Array,
        lse_b: Array,
        out: Array,
        lse: Array | None,
        stream: int,
        workspace: Array | None = None,
    ) -> None: ...
    def dequantize(
        self,
        cache: PagedCache,
        bits: int,
        keys: Array,
        values: Array,
        stream: int,
        workspace: Array | None = None,
    ) -> None: ...

class Archive:
    @staticmethod
    def create(
        sections: str, tensors: tuple[tuple[str, str, Sequence[int], NDArray[np.uint8]], ...]
    ) -> Archive:
        """Each tensor is a name, a safetensors dtype, a shape and its bytes, which are shared."""

    @staticmethod
    def open(path: bytes, format: str) -> Archive: ...
    def write(self, path: bytes, format: str) -> None: ...
    def get_sections(self) -> str: ...
    def list_tensors(self) -> dict[str, tuple[str, list[int], int]]:
        """The dtype, shape and address of each tensor. The address is 0 for an opened file."""

    def read_tensor(self, name: str, destination: NDArray[np.uint8]) -> None: ...

class RecursiveLock:
    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...

class CacheInfo:
    batch: int
    kv_heads: int
    key_dim: int
    value_dim: int
    stored_bits: _BitPair
    code: int
    page_tokens: int
    max_length: int
    max_sequence_pages: int
    used_bytes: int
    reserved_bytes: int
    profile_revision: int

class ManagedCache:
    """The caller must serialize the calls on one cache."""

    @staticmethod
    def create(
        device: Device,
        kv_heads: int,
        key_dim: int,
        value_dim: int,
        batch: int,
        stored_bits: _BitPair,
        code: int,
        profile: Profile | None,
        allocate: _Allocator | None,
    ) -> ManagedCache: ...
    @staticmethod
    def load(device: Device, path: bytes, allocate: _Allocator | None) -> ManagedCache: ...
    @staticmethod
    def import_section(
        device: Device,
        archive: Archive,
        section: str,
        profile: Profile | None,
        allocate: _Allocator | None,
    ) -> ManagedCache: ...
    def copy(self) -> ManagedCache: ...
    def save(self, path: bytes) -> None: ...
    def export_archive(self, include_profile: bool) -> Archive: ...
    def append(
        self,
        keys: Array,
        values: Array,
        stream: int,
        counts: Sequence[int] | None,
        cos: Array | None = None,
        sin: Array | None = None,
        interleaved: bool = False,
    ) -> None: ...
    def try_append(self, lock: RecursiveLock, keys: object, values: object, stream: int, /) -> bool:
        """Acquires `lock`, and appends NumPy arrays or PyTorch tensors without creating Arrays.

        Returns False, and changes nothing, if they need conversion or are invalid.
        """

    def attend(
        self,
        queries: Array,
        output: Array,
        reader: _Reader,
        stream: int,
        bits_read: Array | None = None,
        sinks: Array | None = None,
        alibi: Array | None = None,
        mask: Array | None = None,
        lse: Array | None = None,
        key_depths: Array | None = None,
        value_depths: Array | None = None,
        page_key_depths: Array | None = None,
    ) -> None: ...
    def dequantize(self, bits: int, keys: Array, values: Array, stream: int) -> None: ...
    def dequantize_range(
        self,
        sequence: int,
        first: int,
        count: int,
        bits: int,
        keys: Array,
        values: Array,
        stream: int,
    ) -> None: ...
    def crop(self, lengths: Sequence[int]) -> None: ...
    def drop(self, counts: Sequence[int]) -> None: ...
    def select(self, sequences: Sequence[int]) -> None: ...
    def get_info(self) -> CacheInfo: ...
    def get_lengths(self) -> list[int]: ...
    def copy_profile(self) -> tuple[tuple[Any, Any, Any, Any], bool, _BitPair | None]:
        """The four tensors, whether there are token scales, and the fitted bits."""

    def describe_plans(self) -> str: ...
    def get_view(
        self, is_written: bool, stream: int
    ) -> tuple[str, Array, Array, Array, Array | None]:
        """The layout id, pages, page table, lengths and starts."""

class Kernel:
    def __init__(self, device: Device, source: str) -> None: ...
    def describe(self) -> str: ...
    def launch(self, arguments: Sequence[Array | float], stream: int) -> None: ...

def compile(target: str, options: PlanOptions, directory: str) -> None: ...
def compute_rotation(
    seed: int, key_basis: NDArray[np.float32], value_basis: NDArray[np.float32]
) -> None: ...
def split_rate(
    read_bits: float, stored_bits: _BitPair, key_lead: float | None = None
) -> _BitPair: ...
def check_fitted_bits(fitted_bits: _BitPair | None, stored_bits: _BitPair) -> None: ...
def get_digit_bits(code: int) -> int: ...
def resolve_code(code: int, stored_bits: _BitPair, token_scales: bool) -> int: ...
def get_min_read_bits(reader: int, code: int) -> int: ...
def get_max_query_block(group_size: int) -> int: ...
def get_page_tokens(code: int, device_kind: str) -> int: ...
def get_cache_directory() -> bytes: ...
def version() -> str: ...
def info() -> str: ...
