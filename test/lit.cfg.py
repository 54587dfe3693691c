"""The compiler's lit suite. Run it with `ninja check-readkv-lit`, or `lit-22 build/test/FILE`."""

import os
import shlex
import sys
from pathlib import Path

import lit.formats

source, build = Path(__file__).parent, Path(config.build_dir)

config.name = "ReadKV"
config.test_format = lit.formats.ShTest(execute_external=True)  # Bash, for loops over passes.
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs", "package", "ptxsim", "python", "runtime", "unit"]
config.test_source_root = str(source)
config.test_exec_root = str(build / "test/lit")

config.environment["PATH"] = os.pathsep.join(
    [str(build / "bin"), config.llvm_tools_dir, config.environment["PATH"]]
)
config.substitutions.append(("%{examples}", shlex.quote(str(source.parent / "examples"))))
config.substitutions.append(("%{host-python}", shlex.quote(sys.executable)))

if config.python:
    config.available_features.add("python")
    config.substitutions.append(("%{python}", shlex.quote(config.python)))
    config.environment |= {
        "PYTHONPATH": os.pathsep.join([str(build / "python"), str(source / "python")]),
        "READKV_CACHE_DIR": str(build / "test/lit/kernels"),
        "READKV_CUDA_DRIVER": str(build / "lib/libreadkv-ptxsim.so"),
    }
