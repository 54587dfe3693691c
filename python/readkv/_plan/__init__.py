"""Kernels that run on memory that the caller owns: Plan, Kernel and merge."""
