"""An activation of your own, in a network that is trained, attacked, saved and exported."""

import torch

import robustnas


class Mish(robustnas.Activation):
    def module(self, shape: tuple[int, int, int]) -> torch.nn.Module:
        return torch.nn.Mish()


if __name__ == "__main__":
    graph, x = robustnas.GraphBuilder((1, 28, 28)), 0
    for index, width in enumerate((16, 32)):
        x = graph.conv(x, f"conv{index}", width, kernel=3, stride=2)
        x = graph.apply(Mish(), graph.norm(x, f"norm{index}"))
    network = robustnas.Network(graph.finish(graph.classifier(x, "classifier", classes=10, side=3)))

    trained = robustnas.train(network, recipe="fast:epoch_images=4000", epochs=1, images=200, out="runs/mish")
    exported = robustnas.export("runs/mish", "runs/mish.pt2")
    print(trained.accuracy["clean"], trained.accuracy["pgd-linf"], exported.path)
