"""The controls of the PTX simulator (docs/extending.md)."""

import ctypes
import json


class Simulator:
    def __init__(self, path):
        self._library = ctypes.CDLL(path)
        self._library.readkv_ptxsim_stats.restype = ctypes.c_char_p

    def reset(self):
        self._library.readkv_ptxsim_reset_stats()

    def get_stats(self):
        return json.loads(self._library.readkv_ptxsim_stats())

    def watch(self, address, nbytes):
        self._library.readkv_ptxsim_watch(ctypes.c_uint64(address), ctypes.c_uint64(nbytes))

    def set_seed(self, seed):
        self._library.readkv_ptxsim_set_seed(ctypes.c_uint64(seed))

    def check_global_races(self, checks):
        self._library.readkv_ptxsim_check_global_races(int(checks))

    def fail_next(self, function, error):
        self._library.readkv_ptxsim_fail_next(function.encode(), error)
