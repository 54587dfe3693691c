"""vLLM's own offloading, with a host copy in place of the CUDA copy that its CPU build lacks."""

import torch
from vllm.v1.kv_offload.base import OffloadingWorker, TransferResult
from vllm.v1.kv_offload.cpu.spec import CPUOffloadingSpec


class HostCopyWorker(OffloadingWorker):
    def __init__(self, kv_caches, block_count):
        self._pools = [entry.tensor for entry in kv_caches.tensors]
        self._offloaded = [pool.new_zeros(block_count, *pool.shape[1:]) for pool in self._pools]
        self._finished = []

    def _copy_blocks(self, job_id, sources, source_spec, targets, target_spec):
        source_ids, target_ids = (torch.tensor(x.block_ids) for x in (source_spec, target_spec))
        for source, target in zip(sources, targets, strict=True):
            target[target_ids] = source[source_ids]
        self._finished.append(TransferResult(job_id, success=True))
        return True

    def submit_store(self, job_id, src_spec, dst_spec):
        return self._copy_blocks(job_id, self._pools, src_spec, self._offloaded, dst_spec)

    def submit_load(self, job_id, src_spec, dst_spec):
        return self._copy_blocks(job_id, self._offloaded, src_spec, self._pools, dst_spec)

    def get_finished(self):
        finished, self._finished = self._finished, []
        return finished

    def wait(self, job_ids):
        """Every copy has finished when it is submitted."""


class HostOffloadingSpec(CPUOffloadingSpec):
    def get_worker(self, kv_caches):
        return HostCopyWorker(kv_caches, self.num_chunks)
