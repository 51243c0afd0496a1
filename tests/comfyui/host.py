"""Runs workflows through the executor of a real ComfyUI, in this process, with libpager."""

import asyncio
import contextlib
import gc
import importlib
import os
import sys
import uuid
from typing import ClassVar
from unittest import mock

import torch
from bench.comfyui import server
from bench.comfyui.server import WorkflowError, add_nodes


class Workflow(server.Workflow):
    def keep(self, **outputs):
        """Host.run() returns these, by name."""
        for name, output in outputs.items():
            self.add("Keep", name=name, value=output, run=uuid.uuid4().hex)


class Interrupted(Exception):
    pass


class _Keep:
    FUNCTION = "keep"
    OUTPUT_NODE = True
    RETURN_TYPES = ()
    kept: ClassVar = {}

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"name": ("STRING", {}), "value": ("*", {}), "run": ("STRING", {})}}

    @classmethod
    def VALIDATE_INPUTS(cls, input_types):
        return True

    def keep(self, name, value, run):
        self.kept[name] = value
        return ()


class _NoClients:
    """In the place of the web server, to which the executor reports its progress."""

    client_id = last_node_id = last_prompt_id = None
    sockets_metadata: ClassVar = {}

    def send_sync(self, *args, **kwargs):
        pass


class Host:
    """ComfyUI keeps its state in its modules, so a process can have only one."""

    def __init__(self, sources, base):
        """`base` gets the folders of models and custom nodes."""
        self.sources, self.base = sources, base
        add_nodes(base)
        for gguf in sources.glob("custom_nodes/ComfyUI-GGUF"):
            (base / "custom_nodes" / gguf.name).symlink_to(gguf)
        sys.path.insert(0, str(sources))
        os.environ["HF_HUB_OFFLINE"] = "1"
        self.flags = [] if torch.cuda.is_available() else ["--cpu"]
        options = ["--base-directory", str(base), "--disable-api-nodes", "--disable-cuda-malloc"]
        with mock.patch.object(sys, "argv", ["comfyui", *options, *self.flags]):
            importlib.import_module("comfy.options").enable_args_parsing()
            importlib.import_module("utils")  # Before a module of the same name can hide it.
            self._execution, nodes = map(importlib.import_module, ("execution", "nodes"))
            asyncio.run(nodes.init_extra_nodes(init_api_nodes=False))
        self.node_types = nodes.NODE_CLASS_MAPPINGS
        self.node_types["Keep"] = _Keep
        self.memory = importlib.import_module("comfy.model_management")
        limits = {"ram": 0, "ram_inactive": 0}
        self._executor = self._execution.PromptExecutor(_NoClients(), cache_args=limits)

    def path(self, kind, name):
        """Where ComfyUI looks for that model file."""
        folder = self.base / "models" / kind
        folder.mkdir(parents=True, exist_ok=True)
        return folder / name

    def run(self, workflow):
        name = uuid.uuid4().hex
        valid, error, outputs, details = asyncio.run(
            self._execution.validate_prompt(name, workflow.prompt, None)
        )
        if not valid or details:
            raise WorkflowError(f"{error}: {details}")
        _Keep.kept = {}
        self._executor.execute(workflow.prompt, name, {}, outputs)
        kept, _Keep.kept = _Keep.kept, {}
        for event, message in self._executor.status_messages:
            if event == "execution_error":
                raise WorkflowError("".join([*message["traceback"], message["exception_message"]]))
            if event == "execution_interrupted":
                raise Interrupted
        return kept

    def forget(self):
        """What the button that frees the models and the node cache does."""
        self.memory.unload_all_models()
        self._executor.reset()
        gc.collect()
        self.memory.soft_empty_cache()

    @contextlib.contextmanager
    def unpaged(self):
        """Within it, loaders give ComfyUI's plain models. It forgets all at both ends."""
        patchers, nets = (sys.modules[f"comfy.{name}"] for name in ("model_patcher", "controlnet"))
        load = nets.load_controlnet_state_dict.__wrapped__
        self.forget()
        with (
            mock.patch.object(patchers, "CoreModelPatcher", patchers.ModelPatcher),
            mock.patch.object(nets, "load_controlnet_state_dict", load),
        ):
            yield
        self.forget()

    def add_source(self, name, kind, make):
        """A node with no inputs."""
        self.node_types[name] = type(
            name,
            (),
            {
                "FUNCTION": "make",
                "RETURN_TYPES": (kind,),
                "INPUT_TYPES": staticmethod(lambda: {"required": {}}),
                "make": lambda self: (make(),),
            },
        )
