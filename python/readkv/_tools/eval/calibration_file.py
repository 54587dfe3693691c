"""The profile file that `readkv calibrate` writes, with the metadata that `readkv eval` needs."""

import json
from pathlib import Path
from typing import NamedTuple, Self

from ..._model_profile.model_profile import ModelProfile
from ..._profile import profile_file
from ..._support.files import add_path_to_errors

_ENTRY = "calibration"


class CalibrationFile(NamedTuple):
    path: Path
    profile: ModelProfile
    #: Of the calibration and tuning text. A profile that was saved from Python has none.
    fingerprints: list[str]
    #: Each layer's mean [kv_heads, dim] key weights, if the method is the paper's.
    key_weights: list[list[list[float]]]

    @property
    def method(self) -> str:
        return "auto" if self.profile.token_scales else "paper"

    @classmethod
    def load(cls, path: Path) -> Self:
        profile = ModelProfile.load(path)
        metadata = profile_file.read_file(path).metadata
        with add_path_to_errors(path):
            notes = json.loads(metadata.get(_ENTRY, "{}"))
        return cls(path, profile, notes.get("fingerprints", []), notes.get("key_weights", []))

    def save(self) -> None:
        contents = self.profile._export_contents()
        notes = json.dumps({"fingerprints": self.fingerprints, "key_weights": self.key_weights})
        metadata = {**contents.metadata, _ENTRY: notes}
        profile_file.write_file(self.path, contents.layers, **metadata)
