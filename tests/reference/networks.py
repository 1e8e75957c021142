"""Logits and gradients of whole networks, with their noise switched off."""

import math
import zlib
from collections import OrderedDict
from collections.abc import Callable

import torch
from common import Json, digest, filled, hashed
from torch import Tensor, nn
from torch.nn import functional as fn
from torchvision.models import resnet

CLASSES = 10
PREFIX = "network/live/"
SAMPLED_GRADIENTS = 8


def act(x: Tensor) -> Tensor:
    return fn.leaky_relu(x, 0.1)


class WideBlock(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, activate: bool) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs, eps=1e-3)
        self.conv1 = nn.Conv2d(inputs, width, 3, stride, 1)
        self.bn2 = nn.BatchNorm2d(width, eps=1e-3)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1)
        self.convShortcut = nn.Conv2d(inputs, width, 1, stride) if inputs != width else None
        self.activate = activate

    def residual(self, x: Tensor) -> Tensor:
        return self.conv2(act(self.bn2(self.conv1(x))))

    def forward(self, x: Tensor) -> Tensor:
        if self.convShortcut is None:
            return x + self.residual(act(self.bn1(x)))
        # TorchSSL's quirk: only the first group uses its first block's bn1.
        if self.activate:
            x = act(self.bn1(x))
        return self.convShortcut(x) + self.residual(x)


class WideResNet37(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 16, 3, 1, 1)
        for group in range(1, 5):
            width = 16 << group
            blocks = [WideBlock(width // 2, width, 2, activate=group == 1)]
            blocks += [WideBlock(width, width, 1, activate=False) for _ in range(3)]
            layer = OrderedDict(layer=nn.Sequential(*blocks))
            self.add_module(f"block{group}", nn.Sequential(layer))
        self.bn1 = nn.BatchNorm2d(256, eps=1e-3)
        self.fc = nn.Linear(256, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv1(x)
        for group in range(1, 5):
            x = self.get_submodule(f"block{group}")(x)
        return self.fc(act(self.bn1(x)).mean((2, 3)))


class WeightNormLayer(nn.Module):
    """Weight norm with mean-only batch norm; dense if there is no kernel."""

    running_mean: Tensor

    def __init__(self, inputs: int, width: int, kernel: int = 0, pad: int = 0) -> None:
        super().__init__()
        shape = (width, inputs, kernel, kernel) if kernel else (width, inputs)
        self.weight_v = nn.Parameter(torch.empty(shape))
        self.weight_g = nn.Parameter(torch.empty(width))
        self.bias = nn.Parameter(torch.empty(width))
        self.register_buffer("running_mean", torch.empty(width))
        self.pad = pad
        self.initializing = False

    def forward(self, x: Tensor) -> Tensor:
        dense = self.weight_v.dim() == 2
        v = fn.normalize(self.weight_v.flatten(1), dim=1).view_as(self.weight_v)
        h = fn.linear(x, v) if dense else fn.conv2d(x, v, padding=self.pad)
        h = h.movedim(1, -1)
        if self.initializing:
            var = h.flatten(0, -2).var(0, correction=0)
            self.weight_g.copy_((var + (1e-10 if dense else 1e-8)).rsqrt())
        h = self.weight_g * h
        mean = h.flatten(0, -2).mean(0) if self.training else self.running_mean
        return (h - mean + self.bias).movedim(-1, 1)


class ConvNet13(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers = [(128, 3, 1)] * 3 + [(256, 3, 1)] * 3
        layers += [(512, 3, 0), (256, 1, 0), (128, 1, 0)]
        inputs = 3
        for n, (width, kernel, pad) in enumerate(layers, 1):
            self.add_module(f"conv{n}", WeightNormLayer(inputs, width, kernel, pad))
            inputs = width
        self.dense = WeightNormLayer(inputs, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        for n in range(1, 10):
            x = act(self.get_submodule(f"conv{n}")(x))
            if n in (3, 6):
                x = fn.max_pool2d(x, 2)
        return self.dense(x.mean((2, 3)))

    @torch.no_grad()
    def initial_g(self, images: Tensor) -> Json:
        """Runs the data-dependent initialization, which overwrites every g."""
        for layer in self.children():
            layer.initializing = True
        self.train()(images)
        return {PREFIX + name: digest(value) for name, value in self.named_parameters() if name.endswith("weight_g")}


class ShiftDownsample(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(2 * inputs, width, 1, groups=2)
        self.bn = nn.BatchNorm2d(width)

    def forward(self, x: Tensor) -> Tensor:
        x = torch.cat([x[:, :, 0::2, 0::2], x[:, :, 1::2, 1::2]], 1)
        return self.bn(self.conv(fn.relu(x)))


class ShakeBlock(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int = 1) -> None:
        super().__init__()
        for branch in "ab":
            for n, (source, step) in enumerate([(inputs, stride), (width, 1)], 1):
                conv = nn.Conv2d(source, width, 3, step, 1, bias=False)
                self.add_module(f"conv_{branch}{n}", conv)
                self.add_module(f"bn_{branch}{n}", nn.BatchNorm2d(width))
        self.downsample: nn.Module = nn.Identity()
        if stride == 2:
            self.downsample = ShiftDownsample(inputs, width)
        elif inputs != width:
            conv = nn.Conv2d(inputs, width, 1, bias=False)
            self.downsample = nn.Sequential(conv, nn.BatchNorm2d(width))

    def branch(self, name: str, x: Tensor) -> Tensor:
        for n in (1, 2):
            x = self.get_submodule(f"conv_{name}{n}")(fn.relu(x))
            x = self.get_submodule(f"bn_{name}{n}")(x)
        return x

    def forward(self, x: Tensor) -> Tensor:
        return self.downsample(x) + (self.branch("a", x) + self.branch("b", x)) / 2


class Shake26(nn.Module):
    def __init__(self) -> None:
        super().__init__()

        def group(inputs: int, width: int, stride: int) -> nn.Sequential:
            rest = [ShakeBlock(width, width) for _ in range(3)]
            return nn.Sequential(ShakeBlock(inputs, width, stride), *rest)

        self.conv1 = nn.Conv2d(3, 16, 3, 1, 1, bias=False)
        self.layer1 = group(16, 96, 1)
        self.layer2 = group(96, 192, 2)
        self.layer3 = group(192, 384, 2)
        self.fc1 = nn.Linear(384, CLASSES)
        self.fc2 = nn.Linear(384, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        x = self.layer3(self.layer2(self.layer1(self.conv1(x))))
        return self.fc1(x.mean((2, 3)))


MODELS: dict[str, Callable[[], nn.Module]] = {
    "wrn-37-2": WideResNet37,
    "resnet-18": lambda: resnet.resnet18(num_classes=CLASSES),
    "resnet-50": lambda: resnet.resnet50(num_classes=CLASSES),
    "resnext-152": lambda: resnet.ResNet(resnet.Bottleneck, [3, 8, 36, 3], CLASSES, groups=32, width_per_group=4),
    "convnet-13": ConvNet13,
    "shake-26": Shake26,
}
PARAMETERS = {"wrn-37-2": 5_933_770, "convnet-13": 3_121_812, "shake-26": 26_197_316}


def build(model: str, last_bn_scale: float, dtype: torch.dtype) -> nn.Module:
    with torch.device("meta"):
        net = MODELS[model]().to(dtype)
    net.to_empty(device="cpu")
    for name, value in net.state_dict().items():
        if name.endswith("num_batches_tracked"):
            value.zero_()
        else:
            scale = last_bn_scale if name.endswith("bn3.weight") else 1
            value.copy_(scale * filled(PREFIX + name, value.shape))
    return net


def evaluate(net: nn.Module, images: Tensor) -> tuple[Tensor, Tensor, Json]:
    """(training logits, evaluation logits, gradients by full name)."""
    # Evaluation comes first, while the running statistics are still as filled.
    with torch.no_grad():
        evaluation = net.eval()(images)
    training = net.train()(images)
    training.backward(hashed("seed", training.shape).to(training.dtype))
    gradients = {
        PREFIX + name: parameter.grad for name, parameter in net.named_parameters() if parameter.grad is not None
    }
    return training.detach(), evaluation, gradients


def sample(gradients: Json) -> list[str]:
    """Names spread over the depth, taking turns between weights and vectors."""
    nonzero = [name for name, value in gradients.items() if value.norm() > 1e-8]
    weights = [name for name in nonzero if gradients[name].dim() > 1]
    vectors = [name for name in nonzero if gradients[name].dim() == 1]
    last = SAMPLED_GRADIENTS - 1
    pools = [vectors if n in (1, 3, 6) else weights for n in range(last + 1)]
    return [pool[n * (len(pool) - 1) // last] for n, pool in enumerate(pools)]


def case(model: str, side: int, rows: int, last_bn_scale: float = 1) -> Json:
    images = 2 * hashed("images", (rows, side, side, 3)).permute(0, 3, 1, 2)
    images = images.contiguous()
    net = build(model, last_bn_scale, torch.float64)
    names = sorted(name for name, _ in net.named_parameters())
    count = sum(parameter.numel() for parameter in net.parameters())
    assert count == PARAMETERS.get(model, count), (model, count)
    assert model != "wrn-37-2" or len(names) == 142
    training, evaluation, gradients = evaluate(net, images)
    digests = {name: digest(gradients[name]) for name in sample(gradients)}

    single = evaluate(build(model, last_bn_scale, torch.float32), images.float())
    errors = [
        float((got - want).abs().max() / want.abs().max())
        for got, want in ((single[0], training), (single[1], evaluation))
    ]
    for name, want in digests.items():
        pairs = zip(digest(single[2][name]), want, strict=True)
        errors += [abs(a - b) / want[1] for a, b in pairs]

    result: Json = {
        "model": model,
        "side": side,
        "channels": 3,
        "classes": CLASSES,
        "rows": rows,
        "parameters": count,
        "names": zlib.crc32("\n".join(names).encode()),
        "train": training.tolist(),
        "eval": evaluation.tolist(),
        "gradient_norm": math.hypot(*(float(g.norm()) for g in gradients.values())),
        "gradients": digests,
        "float32_error": float(f"{max(errors):.2g}"),
    }
    if last_bn_scale != 1:
        result["last_bn_scale"] = last_bn_scale
    if isinstance(net, ConvNet13):
        result["initial_g"] = net.initial_g(images)
    return result


def cases() -> list[Json]:
    # The sizes keep ReLU inputs as far from 0 as we could find: one unit that float32
    # rounds to the other side can move the gradients by 1%. Small bn3 weights stop the
    # deep nets from amplifying rounding errors.
    return [
        case("wrn-37-2", 20, 4),
        case("resnet-18", 32, 4),
        case("resnet-18", 37, 3),
        case("resnet-50", 38, 3, last_bn_scale=0.125),
        case("resnext-152", 20, 4, last_bn_scale=0.015625),
        case("convnet-13", 19, 3),
        case("shake-26", 16, 4),
    ]
