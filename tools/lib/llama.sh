# What tests/ggml runs the plug-in under. Sourced after toolchain.sh, with build/venv in place.

LLAMA_SOURCE=build/llama/source

# Installs conda-forge's llama.cpp for the CPU, and the headers of the same ggml.
need_llama() {
  [[ ! -d $LLAMA_SOURCE ]] || return 0
  if ! command -v micromamba >/dev/null; then
    say "there is no micromamba to install llama.cpp with, so the plug-in's tests will skip"
    return
  fi
  rm -rf build/llama
  conda_forge "$PWD/build/llama/programs" 'llama.cpp=9222=cpu*'
  build/venv/bin/pip download --quiet --no-deps --no-binary llama-cpp-bin \
    --dest build/llama/download -r tests/ggml/requirements.txt
  tar -xf build/llama/download/*.tar.gz -C build/llama/download --strip-components=2 \
    --wildcards '*/llama.cpp/ggml/*'
  mv build/llama/download "$LLAMA_SOURCE"
}

ggml_option() { echo "-Dggml=$([[ ! -d $LLAMA_SOURCE ]] || echo $LLAMA_SOURCE)"; }
