"""Methods with a joint pass, which run alone or as the base of ConMatch.

Each takes the pass and the names of its strong views, and updates its state once.
It returns L_u and its extra terms, both summed over those views.
"""

from collections.abc import Callable, Sequence

import torch
from common import Json
from consistency import aligned_guess, mixed_pass, rotation_loss
from torch import Tensor
from toy import (
    MARGIN,
    B,
    Batch,
    C,
    Run,
    Terms,
    U,
    argmax,
    at_least,
    both_ways,
    ce,
    normalized,
    one_hot,
    probabilities,
    require,
    run_case,
)


class Joint:
    """One pass over the labeled rows, the weak view and the strong views."""

    def __init__(self, run: Run, batch: Batch, base: str, strong: list[str]) -> None:
        self.strong = strong
        self.names = ["x", "w", *strong] + (["j"] if base == "comatch" else [])
        self.features, self.logits = run.forward(batch.views(*self.names), track=True)
        self.f = self.by_view(self.features)
        self.z = self.by_view(self.logits)
        self.p_w = probabilities(self.z["w"])
        self.confidence = self.p_w.amax(1)
        self.supervised = ce(batch.y, self.z["x"]).mean()

    def by_view(self, rows: Tensor) -> dict[str, Tensor]:
        sizes = [B] + [U] * (len(self.names) - 1)
        return dict(zip(self.names, rows.split(sizes), strict=True))

    def summed(self, loss_of_view: Callable[[str], Tensor]) -> Tensor:
        return torch.stack([loss_of_view(view) for view in self.strong]).sum()

    def unlabeled(self, weight: Tensor | float, target: Tensor) -> Tensor:
        return self.summed(lambda view: (weight * ce(target, self.z[view])).mean())


Result = tuple[Tensor, Terms]


def fixmatch(run: Run, batch: Batch, joint: Joint) -> Result:
    mask = at_least(joint.confidence, run.settings["threshold"])
    return joint.unlabeled(mask, argmax(joint.p_w)), {}


def uda(run: Run, batch: Batch, joint: Joint) -> Result:
    mask = at_least(joint.confidence, run.settings["threshold"])
    return joint.unlabeled(mask, probabilities(joint.z["w"] / 0.4)), {}


def dash(run: Run, batch: Batch, joint: Joint) -> Result:
    periods = batch.t // run.settings["period"]
    rho = max(0.05, 1.0001 * 1.27**-periods * run.settings["rho_hat"])
    z_w = joint.z["w"].detach()
    target = probabilities(z_w / 0.5) if rho > 0.05 else argmax(joint.p_w)
    return joint.unlabeled(at_least(-ce(target, z_w), -rho), target), {}


def remixmatch(run: Run, batch: Batch, joint: Joint) -> Result:
    guess = aligned_guess(run, joint.p_w)
    targets, z = mixed_pass(run, batch, ["s", "s2", "w"], guess, track=False)
    return joint.unlabeled(1.0, guess), run.terms(
        mixed=(ce(targets, z)[B:].mean(), 1.5, run.ramp(batch.t)),
        rot=(rotation_loss(run, batch), 0.5, 1),
    )


def averaged(run: Run, key: str, value: Tensor, start: float = 1 / C) -> Tensor:
    momentum = run.get("state_momentum", 0.999)
    run.state[key] = momentum * run.state.get(key, start) + (1 - momentum) * value
    return run.state[key]


def freematch(run: Run, batch: Batch, joint: Joint) -> Result:
    q = argmax(joint.p_w)
    tau = averaged(run, "tau", joint.confidence.mean())
    p_avg = averaged(run, "p_avg", joint.p_w.mean(0))
    hist = averaged(run, "hist", one_hot(q).mean(0))
    mask = at_least(joint.confidence, (tau * p_avg / p_avg.max())[q])

    def fairness(view: str) -> Tensor:
        p = joint.z[view][mask].softmax(1)
        share = one_hot(argmax(p)).mean(0)
        b = normalized(p.mean(0) * torch.where(share > 0, 1 / share, 0))
        return (normalized(p_avg / hist) * (b + 1e-12).log()).sum()

    return joint.unlabeled(mask, q), run.terms(fair=(joint.summed(fairness), 0.01, 1))


def softmatch(run: Run, batch: Batch, joint: Joint) -> Result:
    p_lab = averaged(run, "p_lab", probabilities(joint.z["x"]).mean(0))
    p_unl = averaged(run, "p_unl", joint.p_w.mean(0))
    mean = averaged(run, "mean", joint.confidence.mean())
    var = averaged(run, "var", joint.confidence.var(correction=1), start=1)
    score = normalized(joint.p_w * p_lab / p_unl).amax(1)
    shortfall = torch.where(at_least(score, mean), 0, score - mean)
    weight = (-shortfall.square() / (2 * var / 4)).exp()
    return joint.unlabeled(weight, argmax(joint.p_w)), {}


def comatch(run: Run, batch: Batch, joint: Joint) -> Result:
    temperature = 0.2
    e = joint.by_view(run.embed(joint.features, 64, 0.1))
    e_w, e_x = e["w"].detach(), e["x"].detach()
    means = run.state["means"] = [*run.state.get("means", []), joint.p_w.mean(0)][-32:]
    a = aligned = normalized(joint.p_w / torch.stack(means).mean(0))
    # The ring buffer holds a whole number of steps, so a list of steps stands for it.
    memory = run.state.get("memory", [])
    if batch.t > 5:
        keys, values = (torch.cat(part) for part in zip(*memory, strict=True))
        a = 0.9 * aligned + 0.1 * (e_w @ keys.T / temperature).softmax(1) @ values
    entry = (torch.cat([e_w, e_x]), torch.cat([aligned, one_hot(batch.y)]))
    run.state["memory"] = [*memory, entry][-5:]

    mask = at_least(a.amax(1), run.settings["threshold"])
    graph = (a @ a.T).fill_diagonal_(1)
    edges = at_least(graph, run.settings["graph_threshold"])
    require(edges.sum() > U, "an edge between two images")
    graph = normalized(graph * edges)

    def contrast(view: str) -> Tensor:
        similarity = (e[view] @ e["j"].T / temperature).softmax(1)
        return -(graph * (similarity + 1e-7).log()).sum(1).mean()

    return joint.unlabeled(mask, a), run.terms(ctr=(joint.summed(contrast), 1, 1))


def sinkhorn(scores: Tensor) -> Tensor:
    a = ((scores - scores.max()) / 0.05).exp().detach()
    for _ in range(3):
        a = normalized(a / a.sum(0))
    return a


def with_votes(run: Run, batch: Batch, q: Tensor, mask: Tensor) -> Tensor:
    """Also accepts each row whose image had this label on its last `votes` visits."""
    votes = run.settings["votes"]
    history = run.state.setdefault("history", {})
    for image, label in zip(batch.index, q.tolist(), strict=True):
        history.setdefault(image, []).append(label)
    recent = [history[image][-votes:] for image in batch.index]
    enough = torch.tensor([len(labels) == votes for labels in recent])
    agreed = enough & torch.tensor([len(set(labels)) == 1 for labels in recent])
    if batch.t >= votes - 1:
        both_ways(agreed[enough & ~mask])
    return mask | agreed


def less(run: Run, batch: Batch, joint: Joint) -> Result:
    q = argmax(joint.p_w)
    tau = run.state.get("tau", torch.full([C], run.settings["threshold"]))
    mask = at_least(joint.confidence, tau[q])
    if "tau" in run.state:
        at_start = joint.confidence >= run.settings["threshold"]
        require((mask != at_start).any(), "a row that the moved thresholds decide")
    if run.get("votes", 0):
        mask = with_votes(run, batch, q, mask)
    accepted = (one_hot(q) * mask[:, None]).mean(0)
    share = run.state["share"] = 0.9 * run.state.get("share", 1 / C) + 0.1 * accepted
    require((share - 1 / C).abs().min() > MARGIN, "distance from an even share")
    step = run.get("threshold_step", 0.001) * (share - 1 / C).sign()
    run.state["tau"] = (tau + step).clamp(0.5, 0.99)

    prototypes = run.parameter("heads/live/prototypes", 10 * C, 128)
    scores = joint.by_view(run.embed(joint.features, 128, 0.0) @ prototypes.T)

    def cluster(view: str) -> Tensor:
        weak, strong = scores["w"], scores[view]
        swapped = ce(sinkhorn(weak), strong / 0.1) + ce(sinkhorn(strong), weak / 0.1)
        return (~mask * swapped / 2).mean()

    return joint.unlabeled(mask, q), run.terms(cluster=(joint.summed(cluster), 1, 1))


BASES: dict[str, Callable[[Run, Batch, Joint], Result]] = {
    "fixmatch": fixmatch,
    "uda": uda,
    "dash": dash,
    "remixmatch": remixmatch,
    "comatch": comatch,
    "selfmatch": fixmatch,
    "less": less,
    "freematch": freematch,
    "softmatch": softmatch,
}
COMATCH: Json = {"threshold": 0.6, "graph_threshold": 0.3}
LESS: Json = {"threshold": 0.6, "threshold_step": 0.05}


def alone(run: Run, batch: Batch) -> Terms:
    method = run.settings["method"]
    joint = Joint(run, batch, method, ["s"])
    unlabeled, extras = BASES[method](run, batch, joint)
    return run.terms(sup=(joint.supervised, 1, 1), u=(unlabeled, 1, 1)) | extras


def simclr(run: Run, batch: Batch) -> Terms:
    features, _ = run.forward(batch.views("j", "j2"), track=True)
    e = run.embed(features, 128, 0.0)
    z = (e @ e.T / 0.5).masked_fill(torch.eye(2 * U, dtype=torch.bool), -torch.inf)
    return run.terms(simclr=(ce(torch.arange(2 * U).roll(U), z).mean(), 1, 1))


def cases() -> list[Json]:
    def case(name: str, times: Sequence[int], settings: Json) -> Json:
        return run_case(name, alone, times, {"method": name.split()[0]} | settings)

    return [
        case("comatch", range(8), COMATCH),
        run_case("selfmatch simclr", simclr, (0, 1), {"method": "selfmatch"}, "simclr"),
        case("less", range(4), LESS),
        case("less votes", range(4), LESS | {"threshold": 0.8, "votes": 2}),
    ]
