"""Where bfloat16 may stand in for float32."""

import torch

# Older releases of PyTorch have only the private function.
_CPU_HAS_BFLOAT16 = bool(
    torch.cpu.get_capabilities().get("avx512_bf16")
    if hasattr(torch.cpu, "get_capabilities")
    else getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
)


def has_bfloat16(device: torch.device) -> bool:
    """Without instructions for it bfloat16 is emulated, which is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(False)
    return device.type == "cpu" and _CPU_HAS_BFLOAT16


def mixed_precision(device: torch.device, *, wanted: bool = True) -> torch.autocast:
    """Convolutions and matrix products in bfloat16, where the hardware has it."""
    enabled = wanted and has_bfloat16(device)
    return torch.autocast(device.type if enabled else "cpu", torch.bfloat16, enabled=enabled)
