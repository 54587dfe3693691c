"""Lets a CPU engine's attention run the GPU's kernels, on the PTX simulator.

PyTorch cannot use the simulator's memory, so each tensor's storage is mirrored there.
"""

import contextlib
import ctypes
import os

import torch

from readkv import Plan, _core
from readkv._plan import plan
from readkv._support.arrays import Torch, get_library
from readkv._support.device import open_device
from readkv.vllm import _kernels

_ALIGNMENT = 256


class MirroredTensors(Torch):
    """Gives a plan the mirrors instead of the tensors."""

    def __init__(self):
        super().__init__(torch)
        self._device = open_device("cuda")
        self._mirrors = {}
        self._uploaded = {}
        self._capturing_stream = 0

    def get_stream(self, device):
        return self._capturing_stream

    def view(self, array, name, stream=0):
        storage = array.untyped_storage()
        key = storage.data_ptr(), storage.nbytes()
        misalignment = storage.data_ptr() % _ALIGNMENT
        if key not in self._mirrors:
            buffer = _core.Buffer(self._device, misalignment + storage.nbytes())
            host = super().view(torch.empty(0, dtype=torch.uint8).set_(storage), name)
            self._mirrors[key] = (
                buffer,
                host,
                buffer.create_view("uint8", [0]).strided(host.shape, [1], misalignment),
            )
        buffer, host, mirror = self._mirrors[key]
        if not self._capturing_stream:
            self._device.copy(mirror, host, 0)
            self._uploaded[key] = host, mirror
        typed = buffer.create_view(str(array.dtype).removeprefix("torch."), [0])
        offset = misalignment // array.itemsize + array.storage_offset()
        return typed.strided(array.shape, array.stride(), offset)

    def copy_back(self):
        while self._uploaded:
            self._device.copy(*self._uploaded.popitem()[1], 0)

    def install(self, monkeypatch):
        """Makes the plans of an engine run on the simulator."""

        def copy_back_after(method):
            def call(*arguments, **options):
                method(*arguments, **options)
                self.copy_back()

            return call

        def get_simulated_library(array, name):
            return self if isinstance(array, torch.Tensor) else get_library(array, name)

        for name in ("append", "attend", "dequantize", "merge"):
            monkeypatch.setattr(Plan, name, copy_back_after(getattr(Plan, name)))
        monkeypatch.setattr(plan, "get_library", get_simulated_library)
        monkeypatch.setattr(_kernels, "get_rank_device", lambda: "cuda")

    @contextlib.contextmanager
    def capture(self, *tensors):
        """Gives a function that replays the block's GPU work on what `tensors` then hold."""
        driver = ctypes.CDLL(os.environ["READKV_CUDA_DRIVER"])

        def call(function, *arguments):
            assert getattr(driver, function)(*arguments) == 0, function

        def upload_tensors():
            for tensor in tensors:
                self.view(tensor, "tensor")

        def replay():
            upload_tensors()
            call("cuGraphLaunch", executable, stream)
            self.copy_back()

        context, stream, graph, executable = (ctypes.c_void_p() for _ in range(4))
        call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        call("cuCtxSetCurrent", context)
        call("cuStreamCreate", ctypes.byref(stream), 0)
        upload_tensors()
        self.copy_back()
        call("cuStreamBeginCapture_v2", stream, 0)
        self._capturing_stream = stream.value
        try:
            yield replay
        finally:
            self._capturing_stream = 0
            call("cuStreamEndCapture", stream, ctypes.byref(graph))
        call("cuGraphInstantiateWithFlags", ctypes.byref(executable), graph, ctypes.c_ulonglong(0))
