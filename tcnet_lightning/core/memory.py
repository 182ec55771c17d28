"""How many items a net scores in one pass."""

import torch

MIN_CPU_ITEMS = 8_192
CPU_VALUES = 2**19  # so that the activations stay in the cache
MAX_GPU_ITEMS = 262_144
GPU_VALUES = 2**26  # in the widest activation of one pass: 256 MB
DEFAULT_VALUES_PER_ITEM = 4_096  # which gives as many items as a training batch may hold


def items_per_pass(device: torch.device, net: object = None) -> int:
    """This follows the net's `values_per_item`, the width of its widest activation, if it states one."""
    width = getattr(net, "values_per_item", DEFAULT_VALUES_PER_ITEM)
    if device.type == "cpu":
        return max(MIN_CPU_ITEMS, CPU_VALUES // width)
    return min(MAX_GPU_ITEMS, GPU_VALUES // width)
