"""Turns labels into the engine's class names, and class names back into labels."""

import re
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Label = int | str | bool
NO_LABEL = (-1, "", "-1", "-1.0", "nan")  # An array of strings turns -1 and NaN into the last three.


@dataclass
class Labels:
    codes: list[int]  # Each image has an index in `names`, or -1.
    names: list[str]
    kind: str  # This is int, str or bool.

    @classmethod
    def of(cls, y: object, count: int) -> "Labels":
        if y is None:
            return cls([-1] * count, [], "str")
        labels = [as_label(value) for value in values_of(y, count)]
        kinds = sorted({type(label).__name__ for label in labels if label is not None})
        if len(kinds) > 1:
            raise ValueError(f"the labels mix {' and '.join(kinds)}; use one type, and -1 or None for no label")
        classes = sorted({label for label in labels if label is not None})
        code_of: dict[Label | None, int] = {label: code for code, label in enumerate(classes)}
        codes = [code_of.get(label, -1) for label in labels]
        return cls(codes, [str(label) for label in classes], kinds[0] if kinds else "str")

    def require_two_classes(self) -> None:
        if not self.names:
            raise ValueError("no image has a label; pass a label for each image, and -1 or None for only some of them")
        if len(self.names) == 1:
            raise ValueError(f"there is only one class, '{self.names[0]}'; label two or more (-1 means no label)")


def values_of(y: object, count: int) -> list[object]:
    array = np.asarray(y, dtype=object) if isinstance(y, list | tuple) else np.asanyarray(y)
    if array.ndim == 0:
        raise TypeError(f"the labels must be a list or an array, not {type(y).__name__}")
    if array.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"the labels have the shape {array.shape}; give one for each image, such as y.argmax(axis=1) if one-hot"
        )
    if len(array) != count:
        raise ValueError(f"there are {count} images and {len(array)} labels; mark an unlabeled image with -1 or None")
    if array.dtype.kind == "u" and (top := np.iinfo(array.dtype).max) in array and top - 1 not in array:
        raise ValueError(f"the labels are {array.dtype}, in which -1 has become {top}; use y.astype(int) first")
    return list(array.ravel().tolist())


def as_label(value: object) -> Label | None:
    if hasattr(value, "item"):  # This is a scalar of NumPy's or PyTorch's.
        value = value.item()
    if isinstance(value, bytes):
        value = value.decode()
    if value is None or value is getattr(sys.modules.get("pandas"), "NA", None):
        return None
    if not isinstance(value, str | int | float):
        raise TypeError(f"a label must be a number or a string, not {type(value).__name__}")
    if value in NO_LABEL or value != value:  # pandas marks a missing value with NaN.
        return None
    if isinstance(value, bool):
        return value
    if isinstance(value, str):
        if re.search("[\0\ud800-\udfff]", value):
            raise ValueError(f"the label {value!r} is not valid text")
        return str.__str__(value)
    if value % 1 != 0 or abs(value) >= 2**63:
        raise ValueError(f"the label {value} is no class; use whole numbers or strings")
    return int(value)


def likely_kind(names: list[str]) -> str:
    """Folders and model files have names alone. Those that all spell whole numbers are taken for numbers."""
    if sorted(names) == ["False", "True"]:
        return "bool"
    return "int" if all(re.fullmatch(r"0|-?[1-9][0-9]{0,18}", name) for name in names) else "str"


def as_classes(names: list[str], kind: str | None) -> NDArray[Any]:
    """Returns the labels of these names, in the same order."""
    if kind != "str" and likely_kind(names) == "bool":
        return np.array([name == "True" for name in names])
    if kind != "str" and likely_kind(names) == "int":
        return np.array([int(name) for name in names])
    return np.array(names)
