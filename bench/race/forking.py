"""Import this first. It does the slow imports once for all forks, without starting CUDA."""

import importlib
import os

# Libraries ask whether there is a GPU as they are imported. This way, asking starts nothing.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"

importlib.import_module("transformers.models.llama.modeling_llama")
