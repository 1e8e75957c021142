"""Writes tests/vectors/reference.json. Needs torch, torchvision, numpy and pillow."""

import json
from pathlib import Path
from typing import Any

import bases
import conmatch
import consistency
import networks
import recipes
import torch

OUTPUT = Path(__file__).resolve().parents[1] / "vectors" / "reference.json"
MAX_BYTES = 350_000


def rounded(value: Any) -> Any:
    """The same JSON value with 8 significant digits, and no negative zero."""
    if isinstance(value, float):
        return float(f"{value:.8g}") + 0.0
    if isinstance(value, list):
        return [rounded(item) for item in value]
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    return value


def line(value: Any) -> str:
    return json.dumps(rounded(value), separators=(",", ":"), allow_nan=False)


def lines(cases: list[Any]) -> str:
    return "[\n" + ",\n".join(map(line, cases)) + "\n]"


def main() -> None:
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float64)
    jitter = recipes.jitter()
    parts = {
        "methods": lines(consistency.cases() + bases.cases() + conmatch.cases()),
        "networks": lines(networks.cases()),
        "adam": line(recipes.adam()),
        "whitening": lines(recipes.whitening()),
        "jitter": f'{{"image":{line(jitter["image"])},\n"cases":{lines(jitter["cases"])}}}',
    }
    text = "{\n" + ",\n".join(f'"{k}":{part}' for k, part in parts.items()) + "\n}\n"
    assert len(text) < MAX_BYTES, len(text)
    OUTPUT.write_text(text)
    print(f"{OUTPUT.name}: {len(text)} bytes")


if __name__ == "__main__":
    main()
