"""The DARTS network as ordinary nested modules, with the published weight names."""

import torch
from torch import nn


class Named(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.op = nn.Sequential(*layers)

    def forward(self, x):
        return self.op(x)


class Halve(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.conv_1 = nn.Conv2d(inputs, outputs // 2, 1, 2, bias=False)
        self.conv_2 = nn.Conv2d(inputs, outputs // 2, 1, 2, bias=False)
        self.bn = nn.BatchNorm2d(outputs)

    def forward(self, x):
        x = x.relu()
        return self.bn(torch.cat([self.conv_1(x), self.conv_2(x[:, :, 1:, 1:])], dim=1))


class Nothing(nn.Module):
    def __init__(self, stride):
        super().__init__()
        self.stride = stride

    def forward(self, x):
        return x[:, :, :: self.stride, :: self.stride] * 0


def pointwise(inputs, outputs):
    return Named(nn.ReLU(), nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs))


def separable(width, side, stride, dilation):
    spatial = nn.Conv2d(
        width, width, side, stride, dilation * (side // 2), dilation, groups=width, bias=False
    )
    return [nn.ReLU(), spatial, nn.Conv2d(width, width, 1, bias=False), nn.BatchNorm2d(width)]


def operation(name, width, stride):
    if name == "none":
        return Nothing(stride)
    if name == "skip_connect":
        return nn.Identity() if stride == 1 else Halve(width, width)
    if name == "max_pool_3x3":
        return nn.MaxPool2d(3, stride, 1)
    if name == "avg_pool_3x3":
        return nn.AvgPool2d(3, stride, 1, count_include_pad=False)
    if name == "conv_7x1_1x7":
        across = nn.Conv2d(width, width, (1, 7), (1, stride), (0, 3), bias=False)
        down = nn.Conv2d(width, width, (7, 1), (stride, 1), (3, 0), bias=False)
        return nn.Sequential(nn.ReLU(), across, down, nn.BatchNorm2d(width))
    side = int(name[-1])
    if name.startswith("dil"):
        return Named(*separable(width, side, stride, 2))
    return Named(*separable(width, side, stride, 1), *separable(width, side, 1, 1))


class Cell(nn.Module):
    def __init__(self, cell, older, newer, width, reduces, after_reduction):
        super().__init__()
        self.edges, self.concat = cell
        self.preprocess0 = Halve(older, width) if after_reduction else pointwise(older, width)
        self.preprocess1 = pointwise(newer, width)
        self._ops = nn.ModuleList(
            operation(name, width, 2 if reduces and source < 2 else 1) for name, source in self.edges
        )

    def forward(self, older, newer):
        states = [self.preprocess0(older), self.preprocess1(newer)]
        for a in range(0, len(self.edges), 2):
            states.append(
                self._ops[a](states[self.edges[a][1]]) + self._ops[a + 1](states[self.edges[a + 1][1]])
            )
        return torch.cat([states[state] for state in self.concat], dim=1)


class PlainDarts(nn.Module):
    def __init__(self, genotype, cells, width, classes=10, colours=3):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(colours, 3 * width, 3, padding=1, bias=False), nn.BatchNorm2d(3 * width)
        )
        self.cells = nn.ModuleList()
        older = newer = 3 * width
        reduced = False
        for place in range(cells):
            reduces = place in (cells // 3, 2 * cells // 3)
            width *= 2 if reduces else 1
            cell = genotype.reduce if reduces else genotype.normal
            self.cells.append(Cell(cell, older, newer, width, reduces, reduced))
            older, newer, reduced = newer, width * len(cell.concat), reduces
        self.classifier = nn.Linear(newer, classes)

    def forward(self, x):
        older = newer = self.stem(x)
        for cell in self.cells:
            older, newer = newer, cell(older, newer)
        return self.classifier(newer.mean(dim=(2, 3)))
