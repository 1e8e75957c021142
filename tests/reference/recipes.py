"""The other parts of the recipes: Adam's schedule, whitening and colour jitter."""

import math

import torch
from common import Json, down, hashed, up
from PIL import Image
from torch import Tensor
from torchvision.transforms import InterpolationMode
from torchvision.transforms import functional as vision


def adam() -> Json:
    steps, lr, warmup, rampdown = 6, 0.25, 3, 4
    early_steps, beta2_early, beta2 = 2, 0.9, 0.99
    start = (hashed("theta", [5]) * 64).round() / 64
    gradients = (hashed("gradients", [steps, 5]) * 64).round() / 64
    theta, m, v = start, torch.zeros_like(start), torch.zeros_like(start)
    after = []
    for t, g in enumerate(gradients):
        falling = down(t, rampdown, steps)
        b1 = 0.5 + 0.4 * falling
        b2 = beta2_early if t < early_steps else beta2
        m = b1 * m + (1 - b1) * g
        v = b2 * v + (1 - b2) * g * g
        correction = math.sqrt(1 - b2 ** (t + 1)) / (1 - b1 ** (t + 1))
        rate = lr * up(t, warmup) * falling
        theta = theta - rate * correction * m / (v.sqrt() + 1e-8)
        after.append(theta.tolist())
    return {
        "steps": steps,
        "lr": lr,
        "warmup": warmup,
        "rampdown": rampdown,
        "early_steps": early_steps,
        "beta2_early": beta2_early,
        "beta2": beta2,
        "theta": start.tolist(),
        "gradients": gradients.tolist(),
        "after": after,
    }


def standardized(x: Tensor) -> Tensor:
    return (x - x.mean(1, keepdim=True)) / x.std(1, correction=0, keepdim=True)


def zca(x: Tensor) -> Tensor:
    x = x - x.mean(1, keepdim=True)
    x = 55 * x / x.norm(dim=1, keepdim=True)
    values, vectors = torch.linalg.eigh(x.T.cov(correction=1))
    return (x - x.mean(0)) @ (vectors * (values + 0.1).rsqrt()) @ vectors.T


def whitening() -> list[Json]:
    count, side, channels = 300, 8, 3
    size = count * side * side * channels
    tones = hashed("tones", [size // 24]).repeat_interleave(24)
    images = (128 + 40 * hashed("pixels", [size]) + 80 * tones).floor().view(count, -1)
    return [
        {
            "kind": kind,
            "count": count,
            "side": side,
            "channels": channels,
            "first": treat(images)[:2].view(2, side, side, channels).tolist(),
        }
        for kind, treat in (("zca", zca), ("image", standardized))
    ]


def jitter() -> Json:
    height, width = 12, 10
    pixels = (128 + 128 * hashed("colours", [height, width, 3])).floor().byte()
    # The first row has the corners of the colour cube, a grey and a near-grey.
    corners = [[255 * (n >> bit & 1) for bit in range(3)] for n in range(8)]
    pixels[0] = torch.tensor([*corners, [128, 128, 128], [100, 101, 100]])
    image = Image.fromarray(pixels.numpy())

    def case(output: Image.Image, **settings: object) -> Json:
        values = vision.pil_to_tensor(output).permute(1, 2, 0).tolist()
        return settings | {"output": values}

    def crop(box: list[int], mirror: bool) -> Json:
        mode = InterpolationMode.BILINEAR
        output = vision.resized_crop(image, *box, [height, width], mode)
        output = vision.hflip(output) if mirror else output
        return case(output, op="crop", box=box, mirror=mirror)

    hues = (0.09375, -0.0625, 0.40625)
    blends = {
        "brightness": vision.adjust_brightness,
        "contrast": vision.adjust_contrast,
        "saturation": vision.adjust_saturation,
    }
    return {
        "image": pixels.tolist(),
        "cases": [
            *(case(vision.adjust_hue(image, u), op="hue", value=u) for u in hues),
            *(case(f(image, 1.3), op=op, value=1.3) for op, f in blends.items()),
            case(vision.rgb_to_grayscale(image, 3), op="grey"),
            crop([2, 1, 7, 6], mirror=False),
            crop([1, 3, 11, 7], mirror=True),
        ],
    }
