"""The proxy that `run` and `search` use unless told otherwise."""

import math
from collections.abc import Collection, Mapping

from robustnas.core.errors import UsageError
from robustnas.core.notices import note
from robustnas.core.registry import fold_name
from robustnas.networks.graph import Graph
from robustnas.proxies.base import PROXIES, GraphProxy, Proxy
from robustnas.proxies.path_capacity import PathCapacity
from robustnas.proxies.wiring import Node
from robustnas.spaces.base import Skeleton, Space
from robustnas.spaces.catalogue import default_proxy_of, graph_of


@PROXIES.register("default")
class Default(PathCapacity):
    """Whichever proxy ranks the network's own space best.

    That is the space's `default_proxy`. Without one it is
    path capacity, except for networks that concatenate, as DARTS cells do: for those,
    ln(parameters). On Tiny-RobustBench, the only benchmark of such networks, no proxy that we know beats
    their size. Formulas differ in scale, so a list that mixes them is scored by ln(parameters).
    """

    def of_graph(self, graph: Graph) -> float:
        name = formula_of(graph)
        settings = self.model_dump(exclude_unset=True) if name == "path-capacity" else {}
        proxy = PROXIES.create(name, **settings)
        if not isinstance(proxy, GraphProxy):
            raise UsageError(f"The default of this network's space needs images. Give --proxy {name}.")
        return proxy.of_graph(graph)

    def of_wiring(self, nodes: list[Node], params: int) -> float:
        concatenates = any(node.kind == "concat" for node in nodes)
        return math.log(params) if concatenates else super().of_wiring(nodes, params)


def formula_of(graph: Graph) -> str:
    """The name of the proxy that `default` stands for."""
    if fold_name(graph.default_proxy) != "default":
        return graph.default_proxy
    concatenates = any(graph.layers[step.position].kind == "concat" for step in graph.eval_steps)
    return "log-params" if concatenates else "path-capacity"


def default_for(name: str, space: Space) -> str:
    """The proxy to search `space` with. `default` reads only graphs, so it gives way to one that does not."""
    if fold_name(name) == "default" and not isinstance(PROXIES.create(space.default_proxy), GraphProxy):
        return space.default_proxy
    return name


def on_one_scale(
    proxies: Mapping[str, Proxy], archs: Collection[str], skeleton: Skeleton, others: int = 0
) -> dict[str, Proxy]:
    """`proxies`, with `default` as one formula for `archs` and for that many outside models."""
    names = [name for name, proxy in proxies.items() if isinstance(proxy, Default)]
    if not names or len({_formula_for(arch, skeleton) for arch in archs}) + others < 2:
        return dict(proxies)
    note("These networks have no default proxy in common, so `default` is log-params for all of them.")
    return {**proxies, **dict.fromkeys(names, PROXIES.create("log-params"))}


def _formula_for(arch: str, skeleton: Skeleton) -> str:
    named = default_proxy_of(arch)
    return formula_of(graph_of(arch, skeleton)) if fold_name(named) == "default" else named
