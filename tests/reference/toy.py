"""The toy network that the methods run on, and the driver of a method's case."""

import copy
import zlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from common import Json, digest, filled, lin, up
from torch import Tensor
from torch.nn import functional as fn

C, B, U, IMAGES, K = 7, 4, 6, 9, 100
WIDTH = 6
MARGIN = 1e-3  # least distance from a threshold or a tie
KINK_MARGIN = 2e-5  # least distance of a ReLU's input from 0
ATTEMPTS = 5000

# A term's name without "loss_" -> its value, and its weight times its ramp.
Terms = dict[str, tuple[Tensor, float]]


class Unsuitable(Exception):
    """The draws miss a branch, or come so near one that float32 might differ."""


def require(condition: Tensor | bool, what: str) -> None:
    if not condition:
        raise Unsuitable(what)


def both_ways(flags: Tensor) -> Tensor:
    require(flags.any() and not flags.all(), "rows on both sides of a condition")
    return flags


def at_least(value: Tensor, threshold: Tensor | float) -> Tensor:
    """value >= threshold, which must be clear-cut and hold for only some rows."""
    require((value - threshold).abs().min() > MARGIN, "distance from a threshold")
    return both_ways(value >= threshold)


def argmax(p: Tensor) -> Tensor:
    top = p.topk(2).values
    require((top[:, 0] - top[:, 1]).min() > MARGIN, "distance from a tie")
    return p.argmax(1)


def relu(x: Tensor, slope: float = 0.0) -> Tensor:
    require(x.abs().min() > KINK_MARGIN, "distance from a ReLU's kink")
    return fn.leaky_relu(x, slope)


def one_hot(labels: Tensor) -> Tensor:
    return torch.eye(C)[labels]


def probabilities(z: Tensor) -> Tensor:
    """sg softmax(z)."""
    return z.detach().softmax(1)


def normalized(v: Tensor) -> Tensor:
    return v / v.sum(-1, keepdim=True)


def sharpened(p: Tensor) -> Tensor:
    return normalized(p ** (1 / 0.5))


def ce(target: Tensor, z: Tensor) -> Tensor:
    """Cross-entropy by row, for class indices or distributions."""
    return fn.cross_entropy(z, target, reduction="none")


def kl(target: Tensor, z: Tensor) -> Tensor:
    return ce(target, z) + torch.xlogy(target, target).sum(1)


def se(a: Tensor, b: Tensor) -> Tensor:
    return (a - b).square().mean(1)


class Batch:
    """One step's inputs. Each is drawn, and recorded, when first asked for."""

    def __init__(self, t: int, random: np.random.RandomState) -> None:
        self.t = t
        self.random = random
        self.y = torch.from_numpy(random.randint(C, size=B))
        self.index: list[int] = random.permutation(IMAGES)[:U].tolist()
        self.labeled = random.randint(-24, 25, (B, 2, 2, 2))
        self.unlabeled = random.randint(-24, 25, (U, 2, 2, 2))
        self.draws: Json = {}

    def _record(self, name: str, values: np.ndarray) -> Tensor:
        return torch.tensor(self.draws.setdefault(name, values.tolist()))

    def view(self, name: str) -> Tensor:
        base = self.labeled if name.startswith("x") else self.unlabeled
        spread = {"x": 5, "w": 5, "c": 1, "s": 12, "j": 9}[name[0]]
        noise = self.random.randint(-spread, spread + 1, base.shape)
        return self._record(name, (base + noise) / 16)

    def views(self, *names: str) -> Tensor:
        return torch.cat([self.view(name) for name in names])

    def direction(self) -> Tensor:
        noise = self.random.standard_normal((U, 2, 2, 2))
        return self._record("direction", np.round(noise * 16) / 16)

    def weight(self, name: str) -> float:
        """A MixUp weight: below 1/2 at even steps and above at odd ones."""
        low = self.random.randint(8, 28, 1) / 64
        return float(self._record(f"{name} weight", 1 - low if self.t % 2 else low))

    def partner(self, name: str, rows: int) -> Tensor:
        return self._record(f"{name} partner", self.random.permutation(rows))

    def turns(self) -> list[int]:
        """Quarter turns by row, with each of the four present."""
        turns = np.concatenate([np.arange(4), self.random.randint(4, size=U - 4)])
        return self._record("turns", self.random.permutation(turns)).tolist()


class Run:
    """A case's settings, weights and state. Layers come to exist when first used."""

    def __init__(self, settings: Json) -> None:
        self.settings = settings
        self.parameters: dict[str, Tensor] = {}
        self.statistics: dict[str, Tensor] = {}
        self.state: dict[str, Any] = {}

    def get(self, key: str, default: Any) -> Any:
        return self.settings.get(key, default)

    def ramp(self, t: int, default_length: float = 0.4 * K) -> float:
        shape = up if self.get("ramp_shape", "linear") == "gaussian" else lin
        return shape(t, self.get("ramp", default_length))

    def terms(self, **terms: tuple[Tensor, float, float]) -> Terms:
        """Weighs terms given as (value, default of lambda_NAME, ramp)."""
        return {
            name: (value, self.get(f"lambda_{name}", weight) * ramp) for name, (value, weight, ramp) in terms.items()
        }

    def parameter(self, name: str, *shape: int) -> Tensor:
        if name not in self.parameters:
            value = filled(name, shape).to(torch.get_default_dtype())
            self.parameters[name] = value.requires_grad_("/live/" in name)
        return self.parameters[name]

    def linear(self, name: str, x: Tensor, width: int) -> Tensor:
        weight = self.parameter(f"{name}.weight", width, x.shape[1])
        return fn.linear(x, weight, self.parameter(f"{name}.bias", width))

    def batch_norm(self, name: str, x: Tensor, eps: float, track: bool) -> Tensor:
        """Uses batch statistics; `track` also moves the running ones."""
        width = x.shape[1]
        mean, var = (
            self.statistics.setdefault(key, filled(key, [width]).to(x.dtype)) if track else None
            for key in (f"{name}.running_mean", f"{name}.running_var")
        )
        scale = self.parameter(f"{name}.weight", width)
        shift = self.parameter(f"{name}.bias", width)
        return fn.batch_norm(x, mean, var, scale, shift, True, 0.1, eps)

    def forward(self, images: Tensor, track: bool = False, weights: str = "live") -> tuple[Tensor, Tensor]:
        """One training-mode pass: (features, logits)."""
        prefix = f"network/{weights}"
        h = self.linear(f"{prefix}/hidden", images.flatten(1), WIDTH)
        features = relu(self.batch_norm(f"{prefix}/bn", h, 1e-3, track), 0.1)
        return features, 4 * self.linear(f"{prefix}/fc", features, C)

    def logits(self, images: Tensor, track: bool = False) -> Tensor:
        return self.forward(images, track)[1]

    def teacher_logits(self, images: Tensor, track: bool = False) -> Tensor:
        return self.forward(images, track, "average")[1]

    def embed(self, features: Tensor, width: int, slope: float) -> Tensor:
        h = relu(self.linear("heads/live/projection.0", features, WIDTH), slope)
        e = self.linear("heads/live/projection.2", h, width)
        return e / (e.square().sum(1, keepdim=True) + 1e-12).sqrt()


Method = Callable[[Run, Batch], Terms]


def run_step(method: Method, run: Run, batch: Batch) -> Json:
    terms = method(run, batch)
    loss = torch.stack([value * weight for value, weight in terms.values()]).sum()
    live = {name: p for name, p in run.parameters.items() if p.requires_grad}
    gradients = torch.autograd.grad(loss, list(live.values()), allow_unused=True)
    return {
        "t": batch.t,
        "y": batch.y.tolist(),
        "index": batch.index,
        "draws": batch.draws,
        "terms": {"loss": loss.item()} | {f"loss_{name}": value.item() for name, (value, _) in terms.items()},
        "gradients": {
            name: digest(gradient) for name, gradient in zip(live, gradients, strict=True) if gradient is not None
        },
        "statistics": {name: digest(value) for name, value in run.statistics.items()},
    }


def run_case(name: str, method: Method, times: Iterable[int], settings: Json, stage: str = "") -> Json:
    """Runs the steps in order, redrawing each until it meets every `require`."""
    random = np.random.RandomState(zlib.crc32(name.encode()))
    run = Run(settings)
    steps = []
    for t in times:
        for _ in range(ATTEMPTS):
            trial = copy.deepcopy(run)
            try:
                steps.append(run_step(method, trial, Batch(t, random)))
            except Unsuitable as error:
                lacking = str(error)
                continue
            run = trial
            break
        else:
            raise AssertionError(f"{name}, t = {t}: no draws with {lacking}")
    head = {"name": name, "settings": settings} | ({"stage": stage} if stage else {})
    return head | {"steps": steps}
