"""Validated options: the geometry that selects kernels, and the reader of an attend call."""
