"""The profiles of a whole model, and the policy that decides how much each layer reads."""

# Existing pickles name the classes by this package.
from .model_profile import ModelIdentity, ModelProfile, PositionRange

__all__ = ["ModelIdentity", "ModelProfile", "PositionRange"]
