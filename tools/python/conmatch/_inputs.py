"""Checks the images that a user passes, and hands them to the engine."""

import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from conmatch import _engine
from conmatch._labels import Labels
from conmatch._settings import as_path

Pixels = NDArray[np.uint8]
MAX_CHANNELS = 4  # These are grey, grey and alpha, RGB, and RGBA.
MAX_SIDE = 65535


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_pillow(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def prepare(images: object, y: object = None) -> tuple[_engine.Images, Labels | None]:
    """A path has its labels with it, so the result has none."""
    if is_path(images):
        if y is not None:
            raise ValueError("a folder or a CSV list brings its own labels; leave them out, or pass a list of files")
        return _engine.Images.at_path(as_path("the images", images)), None
    checked = array_or_list(images)
    labels = Labels.of(y, len(checked))
    if isinstance(checked, np.ndarray) and checked.shape[3] in (1, 3):
        return _engine.Images.of_array(checked, labels.codes, labels.names), labels
    return _engine.Images.of_list(list(checked), labels.codes, labels.names), labels


def array_or_list(images: Any) -> Pixels | list[Pixels | str]:
    if is_pillow(images):
        raise TypeError("the images must be several; pass [image] for one")
    if hasattr(images, "columns"):
        raise TypeError('the images are a table; pass its column of paths, such as table["path"]')
    if hasattr(images, "__array__"):
        images = np.asarray(images)
        if images.dtype.kind not in "OUT" or images.ndim != 1:
            return checked_array(images)
    if not isinstance(images, Iterable) or isinstance(images, bytes | Mapping | set):
        raise TypeError(
            f"the images must be a uint8 array, a list of paths or images, or a path, not {type(images).__name__}"
        )
    items = list(images)
    if not items:
        raise ValueError("there are no images")
    checked = [checked_item(item, index) for index, item in enumerate(items)]
    # Arrays of one shape are one array, and so keep their channels.
    if all(hasattr(item, "shape") and not is_path(item) for item in items) and len(set(map(np.shape, checked))) == 1:
        return np.stack(checked)
    return checked


def checked_item(item: Any, index: int) -> Pixels | str:
    name = f"image {index}"
    if is_path(item):
        return as_path(name, item)
    if is_pillow(item):
        item = as_displayed(item, name)
    elif not hasattr(item, "__array__"):
        raise TypeError(f"{name} is of the type {type(item).__name__}; use a path, a Pillow image or a uint8 array")
    array = np.asarray(item)
    if array.ndim not in (2, 3):
        raise ValueError(f"{name} has the shape {array.shape}, and must have (H, W) or (H, W, C)")
    return channels_last(array if array.ndim == 3 else array[..., None], name, "transpose(1, 2, 0)")


def as_displayed(image: Any, name: str) -> Pixels:
    if image.mode[0] in "IF":
        raise ValueError(f"{name} has over 8 bits (mode {image.mode}); pass the files' paths, which get one scale")
    from PIL import ImageOps

    try:
        upright = ImageOps.exif_transpose(image)
    except (AssertionError, AttributeError, OSError, ValueError) as error:
        raise ValueError(f"Pillow cannot read {name}, whose file is closed or damaged; pass its path") from error
    if "A" in upright.getbands() or "transparency" in upright.info:
        return np.asarray(upright.convert("RGBA"))
    return np.asarray(upright.convert("L" if upright.mode in ("1", "L") else "RGB"))


def checked_array(array: NDArray[Any]) -> Pixels:
    fault = f"the images have the shape {array.shape}, and must have (N, H, W) or (N, H, W, C)"
    if array.ndim == 2:
        raise ValueError(f"{fault}; use images.reshape(N, H, W) for flat rows, or image[None] for one image")
    if array.ndim not in (3, 4):
        raise ValueError(fault)
    if len(array) == 0:
        raise ValueError("there are no images")
    if array.ndim == 3 and array.shape[2] <= MAX_CHANNELS:
        raise ValueError(f"{fault}; this looks like one image, so use image[None]")
    return channels_last(array if array.ndim == 4 else array[..., None], "the array", "transpose(0, 2, 3, 1)")


def channels_last(array: NDArray[Any], name: str, transposition: str) -> Pixels:
    height, width, channels = array.shape[-3:]
    faults = []
    if array.dtype != np.uint8:
        faults.append(f"is {array.dtype}, and must be uint8 from 0 to 255; {remedy_for_dtype(array)}")
    if channels > MAX_CHANNELS and height <= MAX_CHANNELS:
        faults.append(f"has the shape {array.shape}, with the channels first; use np.asarray(images).{transposition}")
    elif not 1 <= channels <= MAX_CHANNELS:
        faults.append(f"has {channels} channels; keep 1 (grey), 3 (RGB) or 4 (RGBA)")
    elif not 1 <= min(height, width) <= max(height, width) <= MAX_SIDE:
        faults.append(f"has the shape {array.shape}; a side must have 1 to {MAX_SIDE} pixels")
    if faults:
        raise ValueError(f"{name} " + ". It also ".join(faults))
    return np.ascontiguousarray(array)


def remedy_for_dtype(array: NDArray[Any]) -> str:
    if array.dtype.kind not in "biuf" or array.size == 0:
        return "pass pixels, or a flat list of paths"
    low, high = array.min(), array.max()
    if 0 <= low and high <= 1:
        return "its values lie in 0..1, so use (np.asarray(images) * 255).round().astype(np.uint8)"
    if 0 <= low and high <= 255:
        return "use np.asarray(images).astype(np.uint8)"
    return f"its values run from {low:g} to {high:g}, so scale them, and do not normalise them"
