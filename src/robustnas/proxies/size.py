"""Size as a score: the baseline that every proxy has to beat."""

import math

import torch
from torch.utils.flop_counter import FlopCounterMode

from robustnas.networks.graph import Graph
from robustnas.networks.network import Network
from robustnas.proxies.base import PROXIES, GraphProxy, Subject


def count_macs(subject: Subject) -> int:
    if isinstance(subject.model, Network):
        return subject.model.graph.macs
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        subject.model(subject.images[:1].repeat(2, 1, 1, 1))  # some models cannot take one image
    return int(counter.get_total_flops()) // 4


@PROXIES.register("params")
class Params(GraphProxy):
    """The number of parameters."""

    def of_graph(self, graph: Graph) -> float:
        return graph.params

    def measure(self, subject: Subject) -> float:
        return sum(parameter.numel() for parameter in subject.model.parameters())


@PROXIES.register("log-params")
class LogParams(Params):
    """The logarithm of the parameter count."""

    def of_graph(self, graph: Graph) -> float:
        return math.log(super().of_graph(graph))

    def measure(self, subject: Subject) -> float:
        return math.log(super().measure(subject))


@PROXIES.register("macs")
class Macs(GraphProxy):
    """Multiply-accumulates of convolutions and linear layers for one image."""

    def of_graph(self, graph: Graph) -> float:
        return graph.macs

    def measure(self, subject: Subject) -> float:
        return count_macs(subject)
