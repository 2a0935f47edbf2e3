"""The NAS-Bench-201 network as ordinary nested modules."""

from torch import nn

from tests.oracles.darts import Nothing


def unit(inputs, outputs, side, stride=1):
    return nn.Sequential(
        nn.ReLU(), nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class Cell(nn.Module):
    def __init__(self, arch, width):
        super().__init__()
        weightless = {
            "none": Nothing(1),
            "skip_connect": nn.Identity(),
            "avg_pool_3x3": nn.AvgPool2d(3, 1, 1, count_include_pad=False),
        }
        nodes = [[edge.split("~")[0] for edge in node.strip("|").split("|")] for node in arch.split("+")]
        self.nodes = nn.ModuleList(
            nn.ModuleList(weightless.get(name) or unit(width, width, int(name[-1])) for name in node)
            for node in nodes
        )

    def forward(self, x):
        states = [x]
        for node in self.nodes:
            states.append(sum(edge(state) for edge, state in zip(node, states, strict=True)))
        return states[-1]


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.branch = nn.Sequential(unit(width, 2 * width, 3, 2), unit(2 * width, 2 * width, 3))
        self.shortcut = nn.Sequential(nn.AvgPool2d(2), nn.Conv2d(width, 2 * width, 1, bias=False))

    def forward(self, x):
        return self.branch(x) + self.shortcut(x)


def plain_nb201(arch, cells, width, classes=10):
    layers = [nn.Conv2d(3, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)]
    for stage in range(3):
        layers += [Residual(width * 2 ** (stage - 1))] if stage else []
        layers += [Cell(arch, width * 2**stage) for _ in range(cells)]
    head = (
        nn.BatchNorm2d(4 * width),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(4 * width, classes),
    )
    return nn.Sequential(*layers, *head)
