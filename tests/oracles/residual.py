"""Literal PyTorch versions of the residual networks, written from their descriptions."""

import torch
import torch.nn.functional as F
from torch import nn


class PreActBlock(nn.Module):
    def __init__(self, inputs, outputs, stride, activation, pooled):
        super().__init__()
        self.activation, self.stride, self.pooled = activation, stride, pooled
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn2, self.conv2 = nn.BatchNorm2d(outputs), nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        if stride > 1:
            self.shortcut = nn.Conv2d(inputs, outputs, 1, bias=False)

    def forward(self, x):
        a = self.activation(self.bn1(x))
        if self.stride > 1:
            x = self.shortcut(F.avg_pool2d(a, 2, ceil_mode=True) if self.pooled else a[:, :, ::2, ::2])
        return x + self.conv2(self.activation(self.bn2(self.conv1(a))))


def _head(width, activation, side, classes):
    pooling = nn.AdaptiveAvgPool2d(side), nn.Flatten()
    return nn.BatchNorm2d(width), activation, *pooling, nn.Linear(side * side * width, classes)


def small_resnet(shape, widths, classes):
    stride, (a, b, c) = max(1, round(shape[1] / 16)), widths
    stem = nn.Conv2d(shape[0], a, stride + 2, stride, 1, bias=False)
    blocks = [PreActBlock(*sizes, F.silu, pooled=True) for sizes in ((a, a, 1), (a, b, 2), (b, c, 2))]
    return nn.Sequential(stem, *blocks, *_head(c, nn.SiLU(), 2, classes))


def preact_resnet18():
    layers, inputs = [nn.Conv2d(3, 64, 3, 1, 1, bias=False)], 64
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        layers.append(PreActBlock(inputs, width, width // inputs, F.relu, pooled=False))
        inputs = width
    return nn.Sequential(*layers, *_head(512, nn.ReLU(), 1, 10))


class RobustResBlock(nn.Module):
    def __init__(self, inputs, planes, stride):
        super().__init__()
        outputs, g, self.stride = 4 * planes, 4 * (planes // 16), stride
        self.entry = nn.BatchNorm2d(inputs)
        changes = stride > 1 or inputs != outputs
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if changes else None
        self.reduce = nn.Sequential(nn.Conv2d(inputs, 8 * g, 1, bias=False), nn.BatchNorm2d(8 * g), nn.ReLU())
        self.parts = nn.ModuleList(
            nn.Sequential(nn.Conv2d(g, g, 3, stride, 1, groups=4, bias=False), nn.BatchNorm2d(g), nn.ReLU())
            for _ in range(7)
        )
        self.expand, self.norm = nn.Conv2d(8 * g, outputs, 1, bias=False), nn.BatchNorm2d(outputs)
        self.squeeze = nn.Linear(outputs, outputs // 64, bias=False)
        self.excite = nn.Linear(outputs // 64, outputs, bias=False)

    def forward(self, x):
        shortcut = self.shortcut(F.relu(self.entry(x))) if self.shortcut else x
        chunks, done = self.reduce(x).chunk(8, dim=1), []
        for part, chunk in zip(self.parts, chunks, strict=False):
            done.append(part(chunk + done[-1] if done and self.stride == 1 else chunk))
        done.append(chunks[7] if self.stride == 1 else F.avg_pool2d(chunks[7], 3, 2, 1))
        u = self.expand(torch.cat(done, dim=1))
        v = self.norm(u)
        gate = torch.sigmoid(self.excite(F.relu(self.squeeze(v.mean(dim=(2, 3))))))
        return shortcut + u + gate[:, :, None, None] * v


def robust_resnet(depths, factors):
    layers, inputs = [nn.Conv2d(3, 16, 3, 1, 1, bias=False)], 16
    for base, depth, factor, stride in zip((16, 32, 64), depths, factors, (1, 2, 2), strict=True):
        for block in range(depth):
            layers.append(RobustResBlock(inputs, base * factor, 1 if block else stride))
            inputs = 4 * base * factor
    return nn.Sequential(*layers, *_head(inputs, nn.ReLU(), 1, 10))
