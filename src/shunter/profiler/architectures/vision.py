"""Image classification, object detection and image translation."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def _convolution(
    inward: int, outward: int, kernel: int, stride: int = 1, groups: int = 1, relu: bool = True
) -> nn.Sequential:
    """Padded to keep the size, and followed by batch normalisation."""
    return nn.Sequential(
        nn.Conv2d(inward, outward, kernel, stride, kernel // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outward),
        nn.ReLU(inplace=True) if relu else nn.Identity(),
    )


class _Residual(nn.Module):
    """Layers whose input is added to their output."""

    def __init__(self, *body: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body = nn.Sequential(*body)
        self.shortcut = shortcut or nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        return self.body(features) + self.shortcut(features)


def resnet(depth: int, classes: int = 1000, small_images: bool = False) -> nn.Module:
    """He et al., 2016. Of depth 18 or 50."""
    layers = _stem(64, 7, small_images)
    inward = 64
    for stage, blocks in enumerate({18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}[depth]):
        width = 64 << stage
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            if depth == 18:
                outward = width
                body = [
                    _convolution(inward, width, 3, stride),
                    _convolution(width, width, 3, relu=False),
                ]
            else:
                outward = 4 * width
                body = [
                    _convolution(inward, width, 1),
                    _convolution(width, width, 3, stride),
                    _convolution(width, outward, 1, relu=False),
                ]
            widen = (
                None if inward == outward else _convolution(inward, outward, 1, stride, relu=False)
            )
            layers += [_Residual(*body, shortcut=widen), nn.ReLU(inplace=True)]
            inward = outward
    return nn.Sequential(*layers, *_head(inward, classes))


def vgg(stage_depths: Sequence[int]) -> nn.Module:
    """Simonyan and Zisserman, 2015."""
    layers: list[nn.Module] = []
    inward = 3
    for width, depth in zip((64, 128, 256, 512, 512), stage_depths, strict=True):
        for _ in range(depth):
            layers += [nn.Conv2d(inward, width, 3, padding=1), nn.ReLU(inplace=True)]
            inward = width
        layers.append(nn.MaxPool2d(2))
    layers.append(nn.Flatten())
    for inward in (512 * 7 * 7, 4096):
        layers += [nn.Linear(inward, 4096), nn.ReLU(inplace=True), nn.Dropout()]
    return nn.Sequential(*layers, nn.Linear(4096, 1000))


def shufflenet_v2(classes: int = 1000, small_images: bool = False) -> nn.Module:
    """Ma et al., 2018. Of width 1.0."""
    layers = _stem(24, 3, small_images)
    inward = 24
    for width, units in ((116, 4), (232, 8), (464, 4)):
        for _ in range(units):
            layers.append(_ShuffleUnit(inward, width))
            inward = width
    return nn.Sequential(*layers, _convolution(inward, 1024, 1), *_head(1024, classes))


class _ShuffleUnit(nn.Module):
    """A unit of ShuffleNet. One that widens halves the image; others change half the channels."""

    def __init__(self, inward: int, outward: int) -> None:
        super().__init__()
        half = outward // 2
        self.widens = inward != outward
        self.main = nn.Sequential(
            _convolution(inward if self.widens else half, half, 1),
            _convolution(half, half, 3, 2 if self.widens else 1, groups=half, relu=False),
            _convolution(half, half, 1),
        )
        self.side = nn.Sequential()
        if self.widens:
            self.side.append(_convolution(inward, inward, 3, 2, groups=inward, relu=False))
            self.side.append(_convolution(inward, half, 1))

    def forward(self, features: Tensor) -> Tensor:
        side, main = (features, features) if self.widens else features.chunk(2, dim=1)
        return torch.stack([self.side(side), self.main(main)], dim=2).flatten(1, 2)


def _stem(width: int, kernel: int, small_images: bool) -> list[nn.Module]:
    if small_images:
        return [_convolution(3, width, 3)]
    return [_convolution(3, width, kernel, 2), nn.MaxPool2d(3, 2, 1)]


def _head(inward: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inward, classes)]


class YoloV3(nn.Module):
    """Redmon and Farhadi, 2018: Darknet-53, with predictions at three scales."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.stem = _convolution(3, 32, 3)
        self.stages = nn.ModuleList(
            nn.Sequential(
                _convolution(width // 2, width, 3, 2),
                *(_Residual(*_squeeze_and_widen(width, width)) for _ in range(blocks)),
            )
            for width, blocks in ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4))
        )
        self.necks = nn.ModuleList(
            nn.Sequential(
                *_squeeze_and_widen(inward, width),
                *_squeeze_and_widen(width, width),
                _convolution(width, width // 2, 1),
            )
            for inward, width in ((1024, 1024), (768, 512), (384, 256))
        )
        per_cell = 3 * (classes + 5)
        self.heads = nn.ModuleList(
            nn.Sequential(_convolution(width // 2, width, 3), nn.Conv2d(width, per_cell, 1))
            for width in (1024, 512, 256)
        )
        self.upsamplers = nn.ModuleList(
            nn.Sequential(_convolution(width, width // 2, 1), nn.Upsample(scale_factor=2))
            for width in (512, 256)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        pyramid = [self.stem(images)]
        for stage in self.stages:
            pyramid.append(stage(pyramid[-1]))
        scales = [self.necks[0](pyramid.pop())]
        for upsample, neck in zip(self.upsamplers, self.necks[1:], strict=True):
            scales.append(neck(torch.cat([upsample(scales[-1]), pyramid.pop()], dim=1)))
        return [head(scale) for head, scale in zip(self.heads, scales, strict=True)]


def _squeeze_and_widen(inward: int, width: int) -> list[nn.Module]:
    return [_convolution(inward, width // 2, 1), _convolution(width // 2, width, 3)]


class CycleGan(nn.Module):
    """Zhu et al., 2017. A forward pass makes all the passes of a training step."""

    def __init__(self) -> None:
        super().__init__()
        self.generators = nn.ModuleList([_generator(), _generator()])
        self.critics = nn.ModuleList([_critic(), _critic()])

    def forward(self, *pair: Tensor) -> list[Tensor]:
        outputs = []
        for source, target in ((0, 1), (1, 0)):
            generate, critic = self.generators[target], self.critics[target]
            fake = generate(pair[source])
            outputs += [generate(pair[target]), self.generators[source](fake), critic(fake)]
            outputs += [critic(pair[target]), critic(fake.detach())]
        return outputs


def _generator() -> nn.Module:
    return nn.Sequential(
        _instance_convolution(3, 64, 7),
        _instance_convolution(64, 128, 3, 2),
        _instance_convolution(128, 256, 3, 2),
        *(_Residual(*(_instance_convolution(256, 256, 3) for _ in range(2))) for _ in range(9)),
        nn.Upsample(scale_factor=2),
        _instance_convolution(256, 128, 3),
        nn.Upsample(scale_factor=2),
        _instance_convolution(128, 64, 3),
        nn.Conv2d(64, 3, 7, padding=3),
        nn.Tanh(),
    )


def _critic() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 64, 4, 2, 1),
        nn.ReLU(inplace=True),
        *(_instance_convolution(width, 2 * width, 4, 2) for width in (64, 128, 256)),
        nn.ZeroPad2d((1, 0, 1, 0)),
        nn.Conv2d(512, 1, 4, padding=1),
    )


def _instance_convolution(inward: int, outward: int, kernel: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inward, outward, kernel, stride, (kernel - 1) // 2),
        nn.InstanceNorm2d(outward),
        nn.ReLU(),
    )
