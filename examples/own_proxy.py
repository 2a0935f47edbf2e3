"""A proxy of your own, scored in two worker processes."""

import torch

import robustnas


@robustnas.register_proxy("steadiness")
class Steadiness(robustnas.Proxy):
    """How far images move the logits, against how far a little noise does."""

    noise: float = 0.03  # a field is a setting: "steadiness:noise=0.1"

    @torch.no_grad()
    def measure(self, subject: robustnas.Subject) -> float:
        images, _ = subject.batch(32)
        logits = subject.model(images)
        shaken = subject.model(images + self.noise * torch.randn_like(images))
        return float((logits.std(dim=0).mean() / (shaken - logits).abs().mean()).log())


if __name__ == "__main__":
    found = robustnas.search(proxy="steadiness:noise=0.05", budget=6, cells=3, channels=8, workers=2)
    print(f"{found.best.score:.3f} {found.best.arch}")
