"""The profile of one layer: its means and bases, their calibration and their file format."""

# Existing pickles name the class by this package.
from .profile import Profile

__all__ = ["Profile"]
