"""One step of PGD-7 training, against a plain PyTorch loop."""

import torch

import robustnas
from benchmarks.speed.meters import Bench, Rows, medians, row
from robustnas.models.architectures import resolve_arch
from robustnas.spaces.genotype import parse_genotype
from robustnas.training.learner import Learner
from robustnas.training.ranks import Ranks
from robustnas.training.recipes import load_recipe
from tests.oracles.attacks import pgd_training_step
from tests.oracles.darts import PlainDarts


def pgd_step(bench: Bench) -> Rows:
    recipe = load_recipe("pgd")
    images, labels = bench.data.train.sample(recipe.batch_size, 0).tensors(bench.device)
    plain = PlainDarts(parse_genotype(resolve_arch("darts_v2")), 8, 16).to(bench.device)
    optimiser = torch.optim.SGD(plain.parameters(), recipe.lr, recipe.momentum, weight_decay=1e-4)
    network = robustnas.build("darts_v2", cells=8, channels=16)
    learner = Learner(network, recipe, Ranks(bench.device), images)
    times = medians(
        lambda: pgd_training_step(plain, optimiser, images, labels),
        lambda: learner.step(images, labels, 0.0, 0),
        repeats=3,
    )
    yield row("A PGD-7 training step, 8 cells, 16 channels", *times, f"{len(images)} images")
