"""A search space of your own: three convolutions, each with a choice of kernel size."""

import re

import robustnas

KERNELS = (1, 3, 5)


@robustnas.register_space("chain")
class Chain(robustnas.Space):
    def choices(self) -> list[tuple[int, ...]]:
        return [KERNELS] * 3

    def decode(self, genes: tuple[int, ...]) -> str:
        return "chain-" + "-".join(map(str, genes))

    def encode(self, arch: str) -> tuple[int, ...]:
        if not re.fullmatch(r"chain(-[135]){3}", arch):
            raise robustnas.UsageError(f"Write {arch!r} as three kernel sizes, such as chain-3-5-1.")
        return tuple(map(int, arch.split("-")[1:]))

    def recognises(self, text: str) -> bool:
        return text.startswith("chain-")

    def graph(self, arch: str, skeleton: robustnas.Skeleton) -> robustnas.Graph:
        graph, x = robustnas.GraphBuilder(skeleton.image_shape), 0
        for index, kernel in enumerate(self.encode(arch)):
            x = graph.conv(x, f"conv{index}", (skeleton.channels or 16) * 2**index, kernel, stride=2)
            x = graph.end_block(graph.relu(graph.norm(x, f"norm{index}")))
        return graph.finish(graph.classifier(x, "classifier", skeleton.classes))


if __name__ == "__main__":
    found = robustnas.search(space="chain", proxy="naswot", budget=8, max_params=30_000, workers=2)
    print(f"{found.best.params} {found.best.arch}")
