"""Draws graphs from the public builder's arguments, each with its meaning in plain torch functions."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import robustnas


class Gated(robustnas.Operation):
    """An outside operation with weights, which changes the shape."""

    def module(self, shape):
        return nn.Sequential(nn.Conv2d(shape[0], 6, 3, 2, 1), nn.GLU(dim=1))


class Softsign(robustnas.Activation):
    def module(self, shape):
        return nn.Softsign()


class Drawing:
    """`meanings[i](model, values)` computes layer i from the earlier values, without our operations."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.graph = robustnas.GraphBuilder((self.pick(1, 3, 8, 12), self.number(1, 14), self.number(2, 14)))
        self.meanings, self.refusals = {}, 0

    def pick(self, *values):
        return values[self.rng.integers(len(values))]

    def number(self, least, most):
        return int(self.rng.integers(least, most + 1))

    def finished(self):
        steps = [self.conv] * 3 + [self.pool, self.join] * 2
        steps += [self.depthwise, self.norm, self.activation, self.average, self.gate, self.split, self.rare]
        x = 0
        for _ in range(self.number(2, 9)):
            try:
                x = self.pick(*steps)(x, f"layer{len(self.graph.layers)}")
            except robustnas.UsageError:
                self.refusals += 1
        return self.graph.finish(self.linear(x, "classifier"))

    def literal(self, model, images):
        values = {0: images}
        for index, meaning in self.meanings.items():
            values[index] = meaning(model, values)
            assert values[index].shape[1:] == self.graph.shape(index)
        return values[model.graph.output].flatten(1)

    def means(self, index, meaning):
        self.meanings.setdefault(index, meaning)
        return index

    def conv(self, x, name):
        kernel = self.pick((1, 1), (2, 2), (3, 3), (3, 3), (4, 4), (5, 5), (1, 3), (2, 1))
        stride, groups = self.pick((1, 1), (1, 1), (2, 2), (3, 3), (1, 2)), self.pick(1, 1, 1, 1, 2, 4)
        padding, channels = self.pick(None, None, 0, 1), self.pick(2, 4, 5, 8, 12, 20)
        options = {"bias": self.pick(False, True), "groups": groups, "padding": padding}
        made = self.graph.conv(x, name, channels, kernel, stride, **options)
        margin = (kernel[0] // 2, kernel[1] // 2) if padding is None else padding
        self.means(made, lambda m, v: F.conv2d(v[x], *_weights(m, name), stride, margin, 1, groups))
        return self.norm(made, f"{name}_norm") if self.pick(False, True) else made

    def depthwise(self, x, name):
        kernel, stride, dilation = self.number(1, 5), self.number(1, 3), self.number(1, 2)
        window = stride, dilation * (kernel // 2), dilation, self.graph.shape(x)[0]
        made = self.graph.depthwise(x, name, kernel, stride, dilation)
        return self.means(made, lambda m, v: F.conv2d(v[x], *_weights(m, name), *window))

    def norm(self, x, name):
        made = self.graph.norm(x, name, affine=self.pick(True, True, False))
        return self.means(made, lambda m, v: m.get_submodule(name)(v[x]))

    def activation(self, x, name):
        kind = self.pick("relu", "relu", "silu", "gelu", "sigmoid")
        return self.means(getattr(self.graph, kind)(x), lambda m, v: getattr(F, kind)(v[x]))

    def pool(self, x, name):
        kind, kernel, stride = self.pick("avg_pool", "max_pool"), self.number(1, 5), self.number(1, 3)
        padding = self.pick(None, None, 0, 1)
        made = self.graph.pool(x, kind, kernel, stride, padding=padding)
        margin = (kernel - 1) // 2 if padding is None else padding
        window = {"stride": stride, "padding": margin, "ceil_mode": 2 * margin < kernel - 1}
        if kind == "max_pool":
            return self.means(made, lambda m, v: F.max_pool2d(v[x], kernel, **window))
        return self.means(made, lambda m, v: F.avg_pool2d(v[x], kernel, count_include_pad=False, **window))

    def average(self, x, name):
        side = self.number(1, 4)
        return self.means(self.graph.average_to(x, side), lambda m, v: F.adaptive_avg_pool2d(v[x], side))

    def join(self, x, name):
        """The other input is any earlier layer, so many of these are refused."""
        alike = [i for i, layer in enumerate(self.graph.layers) if layer.shape[1:] == self.graph.shape(x)[1:]]
        other, kind = self.pick(0, *alike, *alike), self.pick("add", "add", "concat", "multiply")
        if kind == "add":
            return self.means(self.graph.add([x, other]), lambda m, v: v[x] + v[other])
        if kind == "concat":
            return self.means(self.graph.concat([x, other]), lambda m, v: torch.cat([v[x], v[other]], dim=1))
        return self.means(self.graph.multiply(x, other), lambda m, v: v[x] * v[other])

    def gate(self, x, name):
        pooled = self.means(self.graph.average_to(x, 1), lambda m, v: v[x].mean((2, 3), keepdim=True))
        gate = self.means(self.graph.sigmoid(pooled), lambda m, v: v[pooled].sigmoid())
        first, second = self.pick((x, gate), (gate, x))
        return self.means(self.graph.multiply(first, second), lambda m, v: v[x] * v[gate])

    def split(self, x, name):
        parts = self.graph.split(x, count := self.pick(2, 3, 4))
        for index, part in enumerate(parts):
            self.means(part, lambda m, v, index=index: v[x].chunk(count, dim=1)[index])
        return self.pick(*parts)

    def linear(self, x, name):
        side = self.number(1, 3)
        made = self.graph.classifier(x, name, 5, side=side)
        if self.graph.shape(x)[1:] != (side, side):
            self.means(made - 1, lambda m, v: F.adaptive_avg_pool2d(v[x], side))

        def meaning(model, values):
            features = F.adaptive_avg_pool2d(values[x], side).flatten(1)
            return F.linear(features, *_weights(model, name))[:, :, None, None]

        return self.means(made, meaning)

    def rare(self, x, name):
        graph, kind = (
            self.graph,
            self.pick("linear", "shifted", "zero", "drop", "whole", "own", "own weights"),
        )
        if kind == "linear":
            return self.linear(x, name)
        if kind == "shifted":
            made = graph.conv(x, name, 4, stride=2, shifted=True)
            return self.means(made, lambda m, v: F.conv2d(_shifted(v[x]), *_weights(m, name), 2))
        if kind == "zero":
            zero = self.means(graph.zero(x, channels=3), lambda m, v: 0 * v[x][:, :1].expand(-1, 3, -1, -1))
            return self.means(graph.concat([zero, x]), lambda m, v: torch.cat([v[zero], v[x]], dim=1))
        if kind == "drop":
            return self.means(graph.drop_path(x), lambda m, v: v[x])
        if kind == "whole":
            return self.means(
                graph.unpadded_conv(x, name, 6), lambda m, v: F.conv2d(v[x], *_weights(m, name))
            )
        if kind == "own":
            return self.means(graph.apply(Softsign(), x), lambda m, v: v[x] / (1 + v[x].abs()))
        return self.means(graph.apply(Gated(), x, name=name), lambda m, v: m.get_submodule(name)(v[x]))


def _weights(model, name):
    module = model.get_submodule(name)
    return module.weight, module.bias


def _shifted(x):
    return F.pad(x, (0, 1, 0, 1))[:, :, 1:, 1:]
