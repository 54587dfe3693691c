"""Saves a model's default profile, which it fits to text that the model writes itself."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from .._options.geometry import MAX_STORED_BITS
from .._tools.cli.arguments import parse_stored_bits
from .._tools.commands import check_writable


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("model", help="a name on the Hugging Face hub, or a directory")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the file to write")
    parser.add_argument(
        "--stored-bits",
        type=parse_stored_bits,
        default=MAX_STORED_BITS,
        help="BITS, KEY,VALUE or compact (default: %(default)s)",
    )
    parser.add_argument(
        "--device", default="cpu", help="to run the model on; auto uses every GPU (default: cpu)"
    )
    as_in_vllm = parser.add_argument_group("as in vLLM")
    as_in_vllm.add_argument("--revision")
    as_in_vllm.add_argument("--download-dir", metavar="DIRECTORY")
    as_in_vllm.add_argument("--trust-remote-code", action="store_true")
    as_in_vllm.add_argument("--hf-overrides", type=json.loads, default={}, metavar="JSON")
    return parser.parse_args()


def apply_overrides(config: Any, overrides: dict[str, Any]) -> None:
    for name, value in overrides.items():
        if name in config.sub_configs and isinstance(value, dict):
            apply_overrides(getattr(config, name), value)
        else:
            setattr(config, name, value)


def load_model(arguments: argparse.Namespace) -> Any:
    # This takes seconds to import.
    from transformers import AutoConfig, AutoModelForCausalLM

    options = {
        "revision": arguments.revision,
        "cache_dir": arguments.download_dir,
        "trust_remote_code": arguments.trust_remote_code,
    }
    config = AutoConfig.from_pretrained(arguments.model, **options)
    apply_overrides(config, arguments.hf_overrides)
    device_map = None if arguments.device == "cpu" else arguments.device
    return AutoModelForCausalLM.from_pretrained(
        arguments.model, config=config, device_map=device_map, **options
    )


def main() -> None:
    arguments = parse_arguments()
    try:
        check_writable(arguments.output, [])
        from ..transformers import default_profile

        default_profile(load_model(arguments), arguments.stored_bits).save(arguments.output)
    except (ImportError, MemoryError, OSError, RuntimeError, ValueError) as error:
        sys.exit(f"readkv: error: {error}")
    print(f"Wrote {arguments.output}")


if __name__ == "__main__":
    main()
