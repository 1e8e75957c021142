"""Filling, digests and ramps, shared by every part of the reference."""

import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

Json = dict[str, Any]


def hashed(name: str, shape: Sequence[int]) -> Tensor:
    """v(name, i) in [-1, 1) for each row-major index i; exact in float32."""
    h = np.arange(math.prod(shape), dtype=np.uint32) * np.uint32(0x9E3779B9)
    h += np.uint32(zlib.crc32(name.encode()))
    h ^= h >> 16
    h *= np.uint32(0x85EBCA6B)
    h ^= h >> 13
    h *= np.uint32(0xC2B2AE35)
    h ^= h >> 16
    return torch.from_numpy((h >> 8) / 2.0**23 - 1).reshape(tuple(shape))


def filled(name: str, shape: Sequence[int]) -> Tensor:
    """The float32 value of the parameter or running statistic of this full name."""
    v = hashed(name, shape)
    if len(shape) >= 2:
        return (v * math.sqrt(3 / math.prod(shape[1:]))).float()
    if name.endswith(("bias", "running_mean")):
        return (0.25 * v).float()
    return (1 + 0.25 * v).float()


def digest(tensor: Tensor) -> list[float]:
    """A fixed random projection of the tensor, and its Euclidean norm."""
    x = tensor.detach().double()
    norm = float(x.norm())
    # A bias in front of a batch norm has gradient 0; drop its rounding noise.
    if norm < 1e-11:
        return [0.0, 0.0]
    return [float((x * hashed("probe", x.shape)).sum()), norm]


def lin(t: int, length: float) -> float:
    return min(1.0, t / length) if length else 1.0


def up(t: int, length: float) -> float:
    return math.exp(-5 * (1 - lin(t, length)) ** 2)


def down(t: int, length: float, steps: int) -> float:
    return math.exp(-12.5 * (max(0, t - (steps - length)) / length) ** 2)
