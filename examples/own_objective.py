"""An objective of your own: here, the network whose untrained features already separate the classes."""

import torch

import robustnas

SIZE = {"cells": 1, "channels": 8}
data = robustnas.load_data("fashion-mini")
images, labels = data.train.sample(200, seed=0).tensors()


@torch.no_grad()
def separation(arch: str) -> dict[str, float]:
    """Higher is better. A plain number would do; the other keys are kept as the candidate's metrics."""
    network = robustnas.build(arch, image_shape=data.image_shape, **SIZE).train()
    outputs = network(images)
    nearest = torch.cdist(outputs, outputs).fill_diagonal_(torch.inf).argmin(dim=1)
    return {"score": (labels[nearest] == labels).float().mean(), "spread": outputs.std()}


if __name__ == "__main__":
    found = robustnas.search(
        space="nb201", evaluator=separation, strategy="evolution", budget=14, max_params=60_000, **SIZE
    )
    print(f"{found.best.score:.3f} {found.best.params} {found.best.arch}")
