"""A plain module of your own: trained from a torch Dataset, trained further, and exported."""

from torch import manual_seed, nn
from torch.utils.data import TensorDataset

import robustnas

data = TensorDataset(*robustnas.load_data("fashion-mini").train.sample(1000, seed=0).tensors())
manual_seed(0)  # the same starting weights let a repeat resume
model = nn.Sequential(
    nn.Conv2d(1, 16, 4, stride=4),
    nn.GroupNorm(4, 16),
    nn.SiLU(),
    nn.Flatten(),
    nn.Linear(16 * 7 * 7, 10),
)

first = robustnas.train(model, data=data, recipe="rapid", epochs=2, out="runs/first")
further = robustnas.train(init=first, data=data, epochs=2, out="runs/further")
exported = robustnas.export(further, "model.onnx")
print(f"{further.accuracy['pgd-linf']:.3f} under PGD, {exported.size_bytes} bytes")
