"""A caller of Plan that owns its pages, as a serving engine does."""

import numpy as np

import readkv
from contract import DIM, KV_HEADS, Q_HEADS
from foreign import ForeignArray

MIN_PAGE_TOKENS = 128


def allocate_aligned(shape, fill):
    """Bytes whose address suits both pages and a workspace."""
    size = int(np.prod(shape))
    memory = np.full(size + 128, fill, np.uint8)
    start = -memory.ctypes.data % 128
    return memory[start : start + size].reshape(shape)


def create_page_table(rng, batch, tokens):
    """Distinct pages in random order, enough for `tokens` in each sequence with either code."""
    width = -(-tokens // MIN_PAGE_TOKENS)
    return rng.permutation(batch * width).reshape(batch, width)


def get_page_size(device):
    """The tokens and bytes of a page."""
    plan = Engine(device, [[0]], kernels=["append"]).plan
    return plan.page_tokens, plan.page_bytes


class Engine:
    def __init__(self, device, page_table, *, fill=0, padding=0, **options):
        """`fill` is the byte that pages start with, and `padding` the gap between them."""
        self.device = device
        self.plan = readkv.Plan(
            q_heads=Q_HEADS, kv_heads=KV_HEADS, head_dim=DIM, device=device, **options
        )
        table = np.array(page_table, np.int32)
        size = self.plan.page_bytes
        if device == "cpu":
            page_pool = allocate_aligned((table.max() + 1, size + padding), fill)
        # ForeignArray keeps the offset into the host's memory, and GPU memory starts aligned.
        else:
            page_pool = np.full((table.max() + 1, size + padding), fill, np.uint8)
        self.pages = ForeignArray(page_pool[:, :size], device)
        self.table = ForeignArray(table, device)
        self.lengths, self.starts = (
            self.to_device(np.zeros(len(table), np.int32)) for _ in range(2)
        )
        self.cache = self.plan.bind(self.pages, self.table, self.lengths, starts=self.starts)

    def to_device(self, value):
        """Moves NumPy arrays to the device."""
        return ForeignArray(value, self.device) if isinstance(value, np.ndarray) else value

    def append(self, k, v, counts=None):
        self.lengths.write(self.lengths.read() + (k.shape[2] if counts is None else counts))
        self.plan.append(
            self.cache, self.to_device(k), self.to_device(v), counts=self.to_device(counts)
        )

    def append_to_first_sequence(self, k, v):
        """Fills the pages of a table in which all sequences have the same pages."""
        table, length = (
            self.to_device(self.table.read()[:1]),
            self.to_device(np.int32([k.shape[2]])),
        )
        first = self.plan.bind(self.pages, table, length)
        self.plan.append(first, self.to_device(k), self.to_device(v))

    def dequantize(self, bits):
        shape = (len(self.lengths.read()), KV_HEADS, self.lengths.read().max(), DIM)
        results = [self.to_device(np.zeros(shape, np.float32)) for _ in range(2)]
        self.plan.dequantize(self.cache, *results, bits=bits)
        return [result.read() for result in results]

    def compute_slots(self, sequences, positions):
        size = self.plan.page_tokens
        return self.table.read()[sequences, positions // size] * np.int64(size) + positions % size

    def attend(self, q, read_bits, **options):
        """As contract.attend_with_info. The float results start as NaN."""
        work_items = (q.shape[0], q.shape[2], KV_HEADS)
        out, lse, key_depths, value_depths = results = [
            self.to_device(array)
            for array in (
                np.full(q.shape, np.nan, np.float32),
                np.full(q.shape[:3], np.nan, np.float32),
                np.zeros((*work_items, DIM), np.int8),
                np.zeros((*work_items, self.lengths.read().max()), np.int8),
            )
        ]
        options = {name: self.to_device(value) for name, value in options.items()}
        options.update(lse=lse, key_depths=key_depths, value_depths=value_depths)
        self.plan.attend(self.cache, self.to_device(q), out, read_bits, **options)
        return [result.read() for result in results]
