"""An attack of your own: black out one quarter of the image, whichever does harm."""

import itertools

import torch

import robustnas


@robustnas.register_attack("occlusion")
class Occlusion(robustnas.Attack):
    parts: int = 2  # along each side

    def run(self, target: robustnas.Target) -> robustnas.Attacked:
        worst, survived = target.untouched()
        height, width = (-(-side // self.parts) for side in target.images.shape[2:])
        for row, column in itertools.product(range(self.parts), repeat=2):
            covered = target.images.clone()
            covered[..., row * height : (row + 1) * height, column * width : (column + 1) * width] = 0
            worst = torch.where(survived[:, None, None, None], covered, worst)
            survived = survived & target.judged(covered).survived
        return robustnas.Attacked(worst, survived)


if __name__ == "__main__":
    data = robustnas.load_data("fashion-mini")
    images, labels = data.train.tensors()
    # A least-squares classifier stands in for robustnas.load("runs/demo").
    pixels, targets = images.flatten(1), torch.nn.functional.one_hot(labels).float()
    linear = torch.nn.Linear(784, 10, bias=False)
    linear.weight.data = torch.linalg.solve(pixels.T @ pixels + 50 * torch.eye(784), pixels.T @ targets).T
    model = torch.nn.Sequential(torch.nn.Flatten(), linear)
    accuracy = robustnas.evaluate(model, *data.test.tensors(), attacks=["clean", "occlusion"]).accuracy
    print(f"{accuracy['clean']:.3f} clean, {accuracy['occlusion']:.3f} occluded")
