"""The proxy that `run` and `search` use unless told otherwise."""

import math

from robustnas.proxies.base import PROXIES
from robustnas.proxies.path_capacity import PathCapacity
from robustnas.proxies.wiring import Node


@PROXIES.register("default")
class Default(PathCapacity):
    """Path capacity, except for networks that concatenate, as DARTS cells do: for those, ln(parameters).

    On Tiny-RobustBench, the only benchmark of such networks, no proxy that we know beats their size,
    path capacity included. The two formulas differ in scale, so compare scores within one space only.
    """

    def of_wiring(self, nodes: list[Node], params: int) -> float:
        concatenates = any(node.kind == "concat" for node in nodes)
        return math.log(params) if concatenates else super().of_wiring(nodes, params)
