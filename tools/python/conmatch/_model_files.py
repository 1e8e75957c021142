"""A fitted Classifier holds the program's own files in memory, so it needs no folder and can be pickled."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from conmatch import _engine

Files = dict[str, bytes]
MODEL = "model.safetensors"
BESIDE = ("estimator.safetensors", "reference.safetensors")
LABEL_KIND = "python_labels"  # This key of the metadata gives the labels' type, where their names mislead.


def model_at(source: Path) -> Path:
    return source / MODEL if source.is_dir() else source


def read(source: Path) -> Files:
    """`source` is a run's folder or a model file."""
    model = model_at(source)
    beside = [model.with_name(name) for name in BESIDE]
    return {MODEL: model.read_bytes()} | {path.name: path.read_bytes() for path in beside if path.exists()}


def read_summary(source: Path) -> dict[str, Any]:
    path = source / "summary.json"
    return dict(json.loads(path.read_text())) if path.exists() else {}


def write(files: Files, target: Path) -> None:
    """A name that ends in .safetensors gets the model alone. Any other name is a folder."""
    is_folder = target.suffix != ".safetensors"
    model = target / MODEL if is_folder else target
    if model.name in (MODEL, *BESIDE) or model.name.startswith("checkpoint."):
        is_in_run = model.with_name("checkpoint.safetensors").exists() or model.with_name("split.csv").exists()
        if is_in_run and model.exists() and tensors_of(model.read_bytes()) != tensors_of(files[MODEL]):
            raise ValueError(f"{model} belongs to another run; save somewhere else")
    model.parent.mkdir(parents=True, exist_ok=True)
    _engine.write_file(model, files[MODEL])
    for name in BESIDE if is_folder else ():
        if name in files:
            _engine.write_file(target / name, files[name])
        else:
            (target / name).unlink(missing_ok=True)


@contextmanager
def on_disk(files: Files) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="conmatch-") as folder:
        for name, contents in files.items():
            Path(folder, name).write_bytes(contents)
        yield Path(folder)


# A safetensors file has the length of its header in 8 bytes, that header as JSON, and then the tensors.
def header_end(model: bytes) -> int:
    return 8 + int.from_bytes(model[:8], "little")


def tensors_of(model: bytes) -> bytes:
    return model[header_end(model) :]


def metadata_of(model: bytes) -> dict[str, str]:
    return dict(json.loads(model[8 : header_end(model)])["__metadata__"])


def class_names(model: bytes) -> list[str]:
    return list(json.loads(metadata_of(model)["conmatch"])["classes"])


def label_kind(model: bytes) -> str | None:
    return metadata_of(model).get(LABEL_KIND)


def with_label_kind(model: bytes, kind: str) -> bytes:
    header = json.loads(model[8 : header_end(model)])
    header["__metadata__"][LABEL_KIND] = kind
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text + tensors_of(model)
