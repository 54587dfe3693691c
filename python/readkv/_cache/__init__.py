"""Cache, which owns its pages, and its file format."""

# Existing pickles name the class by this package.
from .cache import Cache

__all__ = ["Cache"]
