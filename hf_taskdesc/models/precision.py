"""Choose a default device, and the floating-point type that suits a device."""

import torch

from hf_taskdesc.settings.predictor_parts import Dtype

_MIN_WIDTH_FOR_BF16 = 512  # on a CPU or a Mac. A narrower model is scored in seconds anyway.


def has_native_bf16(device: torch.device) -> bool:
    """Return whether the device has bfloat16 instructions. Emulating them, as a T4 does, is slower than float32."""
    if device.type == "cpu":
        return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
    if device.type == "mps":
        return torch.backends.mps.is_available() and torch.backends.mps.is_macos_or_newer(14, 0)
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def scoring_dtype(device: torch.device, width: int) -> Dtype:
    """Return what `dtype: auto` means for a model of this width that is not being trained."""
    if device.type in ("cpu", "mps"):
        return "bfloat16" if width >= _MIN_WIDTH_FOR_BF16 and has_native_bf16(device) else "float32"
    return "bfloat16" if has_native_bf16(device) else "float16"


def default_device() -> torch.device:
    """Return the accelerator if one is available, and otherwise the CPU."""
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def keep_4_bit_layout(model: torch.nn.Module) -> None:
    """Stop bitsandbytes from repacking 4-bit weights for good, at the first evaluation on a CPU that has bfloat16.

    The kernel for repacked weights passes no gradients on, and fails on layers of odd sizes.
    """
    for layer in model.modules():
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            vars(layer)["support_avx512bf16_for_cpu"] = False
