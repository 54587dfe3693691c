"""Utilities that the other packages share: arrays, devices, files and argument checks."""
