"""Checks a Classifier's keywords against the engine's schema, and writes their values as the engine reads them."""

import difflib
import numbers
import os
from typing import Any

import numpy as np

from conmatch import _engine

MAX_THREADS = 1024
# `from` is a word of Python's, and `data` is the argument of fit.
SETTINGS = {"from_" if key == "from" else key: key for key in _engine.setting_keys() if key != "data"}
OPTIONS = ("out", "recipe", "threads", "verbose", "callback")
OTHER_NAMES = {
    "backbone": "init",
    "batch_size": "batch",
    "epochs": "steps",
    "from": "from_",
    "learning_rate": "lr",
    "max_iter": "steps",
    "n_jobs": "threads",
    "no_flip": "flip",
    "pretrained": "init",
    "random_state": "seed",
}
PATHS = ("test", "unlabeled", "init", "from_", "image_folder")
SEPARATORS = {"add_labels": "\n", "augment_ops": ",", "pixel_range": ":"}


def require_known(name: str, kind: type[Exception]) -> None:
    if name in SETTINGS or name in OPTIONS:
        return
    if name == "data":
        raise kind("data is no keyword of Classifier; pass the data to fit")
    nearest = OTHER_NAMES.get(name) or difflib.get_close_matches(name, [*SETTINGS, *OPTIONS], 1, 0)[0]
    raise kind(f"there is no setting '{name}'; the nearest is '{nearest}', and `conmatch list settings` shows all")


def as_text(name: str, value: object) -> str:
    if name in PATHS and not isinstance(value, str | os.PathLike):
        remedy = "; append images in memory to those of fit, with the label -1" if name == "unlabeled" else ""
        raise TypeError(f"{name} takes a path, not {type(value).__name__}{remedy}")
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, str | os.PathLike):
        return as_path(name, value) if value else ""
    if isinstance(value, numbers.Real):
        return str(value)
    if isinstance(value, list | tuple) and name in SEPARATORS:
        return SEPARATORS[name].join(as_text(name, part) for part in value)
    raise TypeError(f"{name} takes a number, a bool, a string or a path, not {type(value).__name__}")


def as_path(name: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} takes a path, not {type(value).__name__}")
    text = os.path.expanduser(os.fsdecode(value))
    if not text or "\0" in text:
        raise ValueError(f"{name}: {text!r} is no path")
    return text


def whole_number(name: str, value: object, least: int, most: int) -> int:
    if not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} takes a whole number, not {value!r}")
    if not least <= int(value) <= most:
        raise ValueError(f"{name} must be {least} to {most}, not {value}")
    return int(value)


def table_of(params: dict[str, Any]) -> dict[str, str]:
    """Returns the settings that are not None."""
    given = {name: value for name, value in params.items() if name in SETTINGS and value is not None}
    return {SETTINGS[name]: as_text(name, value) for name, value in given.items()}
