"""The last stage of ConMatch: its estimator, its ablations and its other bases."""

from collections.abc import Sequence

import torch
from bases import BASES, COMATCH, LESS, Joint
from common import Json
from torch import Tensor
from torch.nn import functional as fn
from toy import (
    MARGIN,
    Batch,
    C,
    Run,
    Terms,
    argmax,
    both_ways,
    ce,
    probabilities,
    relu,
    require,
    run_case,
)

STRONG = ["s", "s2"]


def estimate(run: Run, features: Tensor, z: Tensor) -> Tensor:
    """The logit of each row's confidence."""
    variant = run.get("estimator", "bn")

    def layer(name: str, x: Tensor, width: int) -> Tensor:
        prefix = f"estimator/live/{name}"
        h = run.linear(f"{prefix}.linear", x, width)
        if variant != "bn":
            return relu(h)
        if run.get("estimator_bn", "before") == "after":
            return run.batch_norm(f"{prefix}.bn", relu(h), 1e-5, track=False)
        return relu(run.batch_norm(f"{prefix}.bn", h, 1e-5, track=False))

    scores = z
    if run.get("estimator_inputs", "") != "raw":
        features = features / (features.square().sum(1, keepdim=True) + 1e-6).sqrt()
        scores = z.softmax(1)
    k = 5 if variant in ("topk", "bn") else C
    top = scores.topk(k)
    if run.get("estimator_sorted", False):
        scores = top.values
    elif k < C:
        # The margin is on the logits: these probabilities may all be below it.
        ranked = z.topk(k + 1).values
        require((ranked[:, -2] - ranked[:, -1]).min() > MARGIN, "a clear top k")
        scores = torch.zeros_like(scores).scatter(1, top.indices, top.values)

    h = layer("classes", scores, 64)
    if run.get("estimator_features", True):
        h = torch.cat([layer("features", features, 64), h], 1)
    first, second = (128, 128) if variant == "basic" else (64, 32)
    h = layer("trunk2", layer("trunk1", h, first), second)
    return run.linear("estimator/live/out", h, 1)[:, 0]


def parametric(run: Run, batch: Batch, joint: Joint) -> tuple[list[Tensor], Terms]:
    """The strong views' confidences, and the estimator's two terms."""
    a = joint.by_view(estimate(run, joint.features.detach(), joint.logits.detach()))

    def confidence_loss(view: str) -> Tensor:
        disagreement = ce(joint.p_w, joint.z[view].detach())
        return (a[view].sigmoid() * disagreement - fn.logsigmoid(a[view])).mean()

    views = STRONG[: run.get("conf_views", 2)]
    conf = torch.stack([confidence_loss(view) for view in views]).sum()
    correct = both_ways(argmax(probabilities(joint.z["x"])) == batch.y)
    conf_sup = fn.binary_cross_entropy_with_logits(a["x"], correct.to(a["x"].dtype))
    terms = run.terms(conf=(conf, 1, 1), conf_sup=(conf_sup, 1, 1))
    return [a[view].detach().sigmoid() for view in STRONG], terms


def non_parametric(run: Run, joint: Joint) -> list[Tensor]:
    s = [1 / (ce(joint.p_w, joint.z[view].detach()) + 1e-8) for view in STRONG]
    if run.get("similarity", "ce") == "none":
        s = [torch.ones_like(value) for value in s]
    return [value / (s[0] + s[1]) for value in s]


def conmatch(run: Run, batch: Batch) -> Terms:
    base = run.settings["base"]
    joint = Joint(run, batch, base, STRONG)
    joint.strong = STRONG[: run.get("un_views", 2)]
    unlabeled, extras = BASES[base](run, batch, joint)
    if run.settings["method"] == "conmatch-p":
        (c_i, c_j), estimator_terms = parametric(run, batch, joint)
        extras |= estimator_terms
    else:
        c_i, c_j = non_parametric(run, joint)

    def pseudo_label(z: Tensor) -> Tensor:
        temperature = run.get("ccr_temperature", 0)
        if temperature:
            return probabilities(z / temperature)
        return argmax(probabilities(z))

    z_i, z_j = (joint.z[view] for view in STRONG)
    ccr = c_i * ce(pseudo_label(z_i), z_j) + c_j * ce(pseudo_label(z_j), z_i)
    ramp = run.ramp(batch.t, 4000)
    terms = run.terms(sup=(joint.supervised, 1, 1), un=(unlabeled, 1, ramp), ccr=(ccr.mean(), 1, ramp))
    return terms | extras


def cases() -> list[Json]:
    def case(method: str, name: str, times: Sequence[int], settings: Json) -> Json:
        settings = {"method": method, "ramp": 0} | settings
        return run_case(f"{method} {name}", conmatch, times, settings)

    fixmatch = {"base": "fixmatch", "threshold": 0.7}

    def learned(name: str, estimator: str = "bn", **settings: object) -> Json:
        settings = fixmatch | {"estimator": estimator} | settings
        return case("conmatch-p", name, (40, 41) if name == "bn" else (40,), settings)

    def on_base(base: str, times: Sequence[int], **settings: object) -> Json:
        return case("conmatch-np", base, times, {"base": base} | settings)

    return [
        *(learned(name, name) for name in ("basic", "reduced", "topk", "bn")),
        learned("no features", estimator_features=False),
        learned("raw", estimator_inputs="raw"),
        learned("sorted", estimator_sorted=True),
        learned("reduced sorted", "reduced", estimator_sorted=True),
        learned("bn after", estimator_bn="after"),
        learned("one un view", un_views=1),
        learned("one conf view", conf_views=1),
        learned("soft ccr", ccr_temperature=0.5),
        case("conmatch-np", "none", (40, 41), fixmatch | {"similarity": "none"}),
        on_base("uda", (40, 41), threshold=0.7),
        # Soft targets at the first step; by the second rho has reached its floor.
        on_base("dash", (35, 95), warm_steps=0, rho_hat=2, period=5),
        on_base("remixmatch", (0, 1), state_momentum=0.75),
        on_base("comatch", range(8), **COMATCH),
        on_base("selfmatch", (40, 41), simclr_steps=0, threshold=0.7),
        on_base("less", (0, 1), **LESS),
        on_base("freematch", (0, 1), state_momentum=0.5),
        on_base("softmatch", (0, 1), state_momentum=0.5),
    ]
