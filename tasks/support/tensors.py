"""Torch tensors and devices, for code that must not import torch unless it is in use."""

from typing import Any

import numpy as np

from ...storage.batch import Array
from ...storage.errors import InputError
from .process_state import loaded_torch


def is_tensor(value: Any) -> bool:
    return (torch := loaded_torch()) is not None and isinstance(value, torch.Tensor)


def to_numpy(value: Any) -> Array:
    if type(value) is not np.ndarray and is_tensor(value):
        value = value.detach().cpu()
        value = (value.float() if value.dtype == loaded_torch().bfloat16 else value).numpy()
    return np.asarray(value)


def torch_device(name: Any) -> Any:
    """The device, if this machine has it."""
    import torch

    try:
        return torch.empty(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:  # A build without CUDA asserts.
        raise InputError(f"torch cannot use the device {name!r} here: {str(error).splitlines()[0]}") from error
