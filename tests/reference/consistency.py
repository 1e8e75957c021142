"""Methods without a threshold: Gamma, Pi, Mean Teacher, VAT and the MixUp family."""

import torch
from common import Json
from torch import Tensor
from toy import (
    B,
    Batch,
    C,
    K,
    Method,
    Run,
    Terms,
    U,
    ce,
    kl,
    normalized,
    one_hot,
    probabilities,
    run_case,
    se,
    sharpened,
)


def supervised(run: Run, batch: Batch) -> Tensor:
    """The labeled pass of the separate pattern: it alone moves running statistics."""
    return ce(batch.y, run.logits(batch.view("x"), track=True)).mean()


def self_consistency(run: Run, batch: Batch, target_view: str) -> Terms:
    sup = supervised(run, batch)
    p = run.logits(batch.view("w")).softmax(1)
    target = probabilities(run.logits(batch.view(target_view)))
    return run.terms(sup=(sup, 1, 1), u=(se(p, target).mean(), 10, run.ramp(batch.t)))


def gamma(run: Run, batch: Batch) -> Terms:
    return self_consistency(run, batch, "clean")


def pi(run: Run, batch: Batch) -> Terms:
    return self_consistency(run, batch, "w2")


def teacher_cost(run: Run, target: Tensor, z: Tensor) -> Tensor:
    if run.get("cost", "mse") == "kl":
        return kl(target, z)
    return se(z.softmax(1), target)


def mixed_mean_teacher(run: Run, batch: Batch) -> Terms:
    """The original recipe: one batch of N rows, and N as every term's divisor."""
    rows = B + U
    features, z = run.forward(batch.views("x", "w"), track=True)
    target = probabilities(run.teacher_logits(batch.views("x2", "w2"), track=True))
    terms = run.terms(sup=(ce(batch.y, z[:B]).sum() / rows, 1, 1))
    z_cons = z
    if run.get("dual_heads", False):
        z_cons = run.linear("heads/live/fc2", features, C)
        terms |= run.terms(res=(se(z, z_cons).mean(), 0.01, 1))
    cost = teacher_cost(run, target, z_cons)
    if not run.get("labeled_consistency", True):
        cost = cost[B:]
    return terms | run.terms(u=(cost.sum() / rows, 50, run.ramp(batch.t)))


def adversarial_logits(run: Run, batch: Batch, p_w: Tensor) -> Tensor:
    def unit(v: Tensor) -> Tensor:
        return v / (v.square().sum((1, 2, 3), keepdim=True).sqrt() + 1e-16)

    images = batch.view("w")
    r = (run.settings["xi"] * unit(batch.direction())).requires_grad_()
    (g,) = torch.autograd.grad(kl(p_w, run.logits(images + r)).mean(), r)
    return run.logits(images + run.settings["epsilon"] * unit(g))


def mean_teacher(run: Run, batch: Batch) -> Terms:
    if run.get("mixed", False):
        return mixed_mean_teacher(run, batch)
    sup = supervised(run, batch)
    z = run.logits(batch.view("w"))
    target = probabilities(run.teacher_logits(batch.view("w2")))
    ramp = run.ramp(batch.t)
    terms = run.terms(sup=(sup, 1, 1), u=(teacher_cost(run, target, z).mean(), 50, ramp))
    if run.settings["method"] == "mean-teacher-vat":
        z_adv = adversarial_logits(run, batch, probabilities(z))
        terms |= run.terms(vat=(kl(target, z_adv).mean(), 0.3, ramp))
    return terms


def vat(run: Run, batch: Batch) -> Terms:
    sup = supervised(run, batch)
    z = run.logits(batch.view("w"))
    p = probabilities(z)
    smoothness = kl(p, adversarial_logits(run, batch, p)).mean()
    entropy = -(z.softmax(1) * z.log_softmax(1)).sum(1).mean()
    return run.terms(
        sup=(sup, 1, 1),
        vat=(smoothness, 0.3, run.ramp(batch.t)),
        ent=(entropy, 0.06, 1),
    )


def mixup(batch: Batch, name: str, images: Tensor, targets: Tensor, keep_own: bool = False) -> tuple[Tensor, Tensor]:
    weight = batch.weight(name)
    if keep_own:
        weight = max(weight, 1 - weight)
    partner = batch.partner(name, len(images))
    return (
        weight * images + (1 - weight) * images[partner],
        weight * targets + (1 - weight) * targets[partner],
    )


def ict(run: Run, batch: Batch) -> Terms:
    images, labels = mixup(batch, "labeled", batch.view("x"), one_hot(batch.y))
    sup = ce(labels, run.logits(images, track=True)).mean()
    w = batch.view("w")
    z_teacher = run.teacher_logits(w)
    if run.get("mix_logits", False):
        images, z_target = mixup(batch, "unlabeled", w, z_teacher)
        target = probabilities(z_target)
    else:
        images, target = mixup(batch, "unlabeled", w, probabilities(z_teacher))
    cost = se(run.logits(images).softmax(1), target).mean()
    return run.terms(sup=(sup, 1, 1), u=(cost, 50, run.ramp(batch.t)))


def mixed_pass(run: Run, batch: Batch, views: list[str], guess: Tensor, track: bool) -> tuple[Tensor, Tensor]:
    """(targets, logits) of the MixUp of the labeled rows and these unlabeled views."""
    targets = torch.cat([one_hot(batch.y)] + [guess] * len(views))
    images, targets = mixup(batch, "mixup", batch.views("x", *views), targets, True)
    return targets, run.logits(images, track)


def mixmatch(run: Run, batch: Batch) -> Terms:
    p_1, p_2 = (probabilities(run.logits(batch.view(name))) for name in ("w", "w2"))
    guess = sharpened((p_1 + p_2) / 2)
    targets, z = mixed_pass(run, batch, ["w", "w2"], guess, track=True)
    return run.terms(
        sup=(ce(targets[:B], z[:B]).mean(), 1, 1),
        u=(se(z[B:].softmax(1), targets[B:]).mean(), 100, run.ramp(batch.t)),
    )


def aligned_guess(run: Run, p_w: Tensor) -> Tensor:
    """ReMixMatch's target. Updates the average prediction, then uses it."""
    momentum = run.get("state_momentum", 0.999)
    mean = p_w.mean(0)
    average = momentum * run.state.get("p_avg", mean) + (1 - momentum) * mean
    run.state["p_avg"] = average
    prior = torch.arange(1, C + 1) / 28
    return sharpened(normalized(p_w * prior / average))


def rotation_loss(run: Run, batch: Batch) -> Tensor:
    turns = batch.turns()
    pairs = zip(batch.view("s"), turns, strict=True)
    features, _ = run.forward(torch.stack([x.rot90(k, (0, 1)) for x, k in pairs]))
    z = run.linear("heads/live/rot_classifier", features, 4)
    return ce(torch.tensor(turns), z).mean()


def remixmatch(run: Run, batch: Batch) -> Terms:
    guess = aligned_guess(run, probabilities(run.logits(batch.view("w"))))
    targets, z = mixed_pass(run, batch, ["s", "s2", "w"], guess, track=True)
    mixed = ce(targets, z)
    ramp = run.ramp(batch.t, K / 64)
    return run.terms(
        sup=(mixed[:B].mean(), 1, 1),
        u=(mixed[B:].mean(), 1.5, ramp),
        strong=(ce(guess, run.logits(batch.view("s"))).mean(), 0.5, ramp),
        rot=(rotation_loss(run, batch), 0.5, 1),
    )


METHODS: dict[str, Method] = {
    "gamma": gamma,
    "pi": pi,
    "mean-teacher": mean_teacher,
    "mean-teacher-vat": mean_teacher,
    "vat": vat,
    "ict": ict,
    "mixmatch": mixmatch,
    "remixmatch": remixmatch,
}


def cases() -> list[Json]:
    def case(method: str, variant: str = "", **settings: object) -> Json:
        times = (0, 1, 2) if method == "remixmatch" else (10, 25)
        name = f"{method} {variant}".strip()
        return run_case(name, METHODS[method], times, {"method": method} | settings)

    linear = {"mixed": True, "lambda_u": 20, "ramp": 50}
    gaussian = linear | {"ramp_shape": "gaussian", "ramp": 30}
    dual = {"dual_heads": True, "lambda_res": 0.01}
    probe = {"epsilon": 0.75, "xi": 0.25}
    return [
        case("gamma"),
        case("pi"),
        case("mean-teacher", "mse", cost="mse"),
        case("mean-teacher", "kl", cost="kl"),
        case("mean-teacher", "mixed", **linear),
        case("mean-teacher", "mixed dual", **gaussian, **dual),
        case("mean-teacher", "mixed dual kl", **linear, **dual, cost="kl"),
        case("mean-teacher", "mixed unlabeled", **gaussian, labeled_consistency=False),
        case("vat", "entmin", **probe, lambda_ent=0.06),
        case("vat", "plain", **probe, lambda_ent=0),
        case("mean-teacher-vat", **probe),
        case("ict", lambda_u=50, ramp=40),
        case("ict", "logits", lambda_u=50, ramp=40, mix_logits=True),
        case("mixmatch"),
        case("remixmatch", ramp=4, state_momentum=0.75),
    ]
