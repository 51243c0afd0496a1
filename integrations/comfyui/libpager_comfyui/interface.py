"""The parts of ComfyUI that this package calls or wraps."""

import inspect
import pkgutil

from .startup import Declined

_MEMORY = "comfy.model_management"
_PATCHER = "comfy.model_patcher:ModelPatcher"

# Each with the parameters that must come first. ComfyUI may add others behind them.
FUNCTIONS = {
    "comfy.controlnet:load_controlnet_state_dict": (),
    "comfy.lora:calculate_shape": ("patches", "weight", "key"),
    "comfy.sd:VAE.__init__": (),
    "comfy_execution.utils:CurrentNodeContext.__exit__": (),
    "comfy_execution.utils:get_executing_context": (),
    f"{_MEMORY}:extra_reserved_memory": (),
    f"{_MEMORY}:free_memory": (),
    f"{_MEMORY}:get_free_memory": ("dev", "torch_free_too"),
    f"{_MEMORY}:get_torch_device": (),
    f"{_MEMORY}:text_encoder_initial_device": (),
    f"{_MEMORY}:unet_inital_load_device": (),
    f"{_MEMORY}:unet_offload_device": (),
    f"{_PATCHER}.__init__": ("self", "model"),
    f"{_PATCHER}.apply_hooks": ("self", "hooks", "transformer_options", "force_apply"),
    f"{_PATCHER}.detach": ("self", "unpatch_all"),
    f"{_PATCHER}.get_all_callbacks": (),
    f"{_PATCHER}.get_key_patches": (),
    f"{_PATCHER}.load": ("self", "device_to", "lowvram_model_memory", "force_patch_weights"),
    f"{_PATCHER}.loaded_size": (),
    f"{_PATCHER}.partially_load": ("self", "device_to"),
    f"{_PATCHER}.partially_unload": ("self", "device_to", "memory_to_free"),
    f"{_PATCHER}.patch_hooks": (),
    f"{_PATCHER}.patch_model": ("self", "device_to"),
    f"{_PATCHER}.patch_weight_to_device": ("self", "key", "device_to"),
    f"{_PATCHER}.unpatch_hooks": (),
    f"{_PATCHER}.unpatch_model": ("self", "device_to", "unpatch_weights"),
    f"{_PATCHER}.use_ejected": ("self", "skip_and_inject_on_exit_only"),
}


def require_known(functions: dict[str, tuple[str, ...]]) -> None:
    for name, expected in functions.items():
        label = name.replace(":", ".")
        try:
            found = tuple(inspect.signature(pkgutil.resolve_name(name)).parameters)
        except (AttributeError, ImportError):
            raise Declined(f"this ComfyUI has no {label}: update both") from None
        if found[: len(expected)] != expected:
            raise Declined(f"this ComfyUI's {label} takes ({', '.join(found)}): update both")
