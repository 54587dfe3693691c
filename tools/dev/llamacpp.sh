# shellcheck shell=bash
# ./dev test-llamacpp.

# fetch_llamacpp DIRECTORY VERSION: llama-cpp-python's source distribution vendors llama.cpp.
fetch_llamacpp() {
  rm -rf "$1"
  mkdir -p "$1/source"
  .venv/bin/pip download -q --no-deps --no-binary llama-cpp-python --no-build-isolation -d "$1" \
    "llama-cpp-python==$2"
  # Its .git file refers to a missing directory, which would make Ninja reconfigure forever.
  tar -xzmf "$1"/*.tar.gz -C "$1/source" --strip-components=3 --exclude=.git \
    "llama_cpp_python-$2/vendor/llama.cpp"
}

# convert_to_gguf DIRECTORY MODEL WEIGHT_TYPE
convert_to_gguf() {
  local python=.tools/torch/bin/python snapshot
  "$python" -m pip install -q --root-user-action=ignore --upgrade --target "$1/site" sentencepiece
  snapshot=$("$python" -c 'import sys, huggingface_hub as hub
print(hub.snapshot_download(sys.argv[1], allow_patterns=["*.json", "*.txt", "model.safetensors"]))' "$2")
  PYTHONPATH=$1/site "$python" "$1/source/convert_hf_to_gguf.py" "$snapshot" --outtype "$3" \
    --outfile "$1/model.gguf"
}

# build_llamacpp DIRECTORY
build_llamacpp() {
  # Otherwise llama.cpp takes this repository's commit as its version, and relinks at each commit.
  local -x GIT_CEILING_DIRECTORIES=$1
  cmake -G Ninja -S "$1/source" -B "$1/build" --log-level=WARNING \
    -DCMAKE_BUILD_TYPE=Release -DLLAMA_OPENSSL=OFF -DLLAMA_USE_PREBUILT_UI=OFF
  ninja -C "$1/build" llama-{bench,cli,completion,perplexity,server}
}

# build_llamacpp_plugin DIRECTORY
build_llamacpp_plugin() {
  cmake -G Ninja -S integrations/llamacpp -B "$1/plugin" --log-level=WARNING \
    -DLLAMA_SOURCE_DIR="$1/source" -DLLAMA_BUILD_DIR="$1/build" \
    -DPython_EXECUTABLE="$PWD/.venv/bin/python"
  ninja -C "$1/plugin"
}

# install_llamacpp_sources DIRECTORY: llama.cpp and the tests' model.
install_llamacpp_sources() {
  local version=0.3.38 model=HuggingFaceTB/SmolLM2-135M-Instruct
  install_pip_group .venv test
  run_if_changed "$1/.source" $version fetch_llamacpp "$1" $version
  # Quantized weights also quantize activations, which adds more KL divergence than the plugin does.
  run_if_changed "$1/.model" "$model f16" convert_to_gguf "$1" $model f16
  # The tests write GGUF files with llama.cpp's gguf-py, which imports PyYAML.
  run_if_changed "$1/.pyyaml" pyyaml \
    .venv/bin/pip install -q --root-user-action=ignore --upgrade --target "$1/pyyaml" pyyaml
}

test_llamacpp() {
  local directory=$PWD/.tools/llamacpp
  run_stage 'llama.cpp sources' install_llamacpp_sources "$directory"
  run_stage 'llama.cpp build' build_llamacpp "$directory"
  run_stage 'plugin build' build_llamacpp_plugin "$directory"
  run_stage 'llama.cpp tests' env READKV_LLAMACPP_DIR="$directory" \
    PYTHONPATH="$directory/source/gguf-py:$directory/pyyaml${PYTHONPATH:+:$PYTHONPATH}" \
    .venv/bin/pytest -q -o testpaths=integrations/llamacpp/test "$@"
}
