"""Fits a network's size and its training to the limits, the data and the time."""

import functools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from robustnas.core.errors import UsageError
from robustnas.pipelines.auto.plan import CURVE_IMAGES, Plan, PlannedNetwork
from robustnas.pipelines.auto.shapes import SMALLEST, Design, challengers, first_choice
from robustnas.pipelines.auto.speed import attack_speed, training_speed
from robustnas.pipelines.final_attacks import AttackPasses
from robustnas.spaces.catalogue import cost_of
from robustnas.spaces.residual import Residual
from robustnas.strategies.domain import Domain
from robustnas.training.fitting import Trainer

_FIRST_RUNG, _LOWEST_RUNG = 64_000, 16_000
# Training images per parameter. With a third, a network only ties with one of half its size.
_IMAGES_TO_STAY, _IMAGES_TO_GROW, _IMAGES_IF_OVERFITTING = 0.375, 0.5, 1.5
# Parameters per image. Past the first, size pays only in a training long enough to be regularised.
_OVERFITS_FROM, _PARAMETERS_PER_IMAGE = 25, 100
_FIXED_MACS = 1_000_000
"""What an image costs besides the network: augmentation, the attack's arithmetic and the optimiser."""
_MOST_PASSES = 200
_USUAL_ENTRANTS, _RACE_SHARE = 3, 0.04
_RACE_FROM_PASSES, _RACE_FROM_VALIDATION = 40, 100
_OUTSIDE_SECONDS = 8.0
"""Starting Python, and drawing the report."""
_MOST_ATTACK_SHARE, _FEWEST_TEST_IMAGES = 0.2, 200
_MOST_CURVE_SHARE, _FEWEST_CURVE_IMAGES = 0.05, 64
_VALIDATION_SHARE = 0.06
_SHORTEST_SECONDS = 1.0


def work_of(macs: int) -> int:
    """The cost of training on one image, by a count that is the same on every machine."""
    return macs + _FIXED_MACS


@dataclass
class Planner:
    """Exactly one of `minutes`, `images` and `work` sets the length of the training."""

    trainer: Trainer
    limits: Domain
    device: torch.device
    minutes: float | None
    started: float
    """When the command began, by time.monotonic."""
    images: int | None
    work: float
    entrants: int | None
    trainings: int
    """How many models are trained and attacked: 2 with a baseline."""
    test_images: int
    may_cut_test: bool
    attack_passes: AttackPasses

    def __post_init__(self) -> None:
        self._skeleton, self._train_images = self.limits.skeleton, len(self.trainer.data.train)
        self._speed = functools.cache(
            lambda arch: training_speed(self.trainer, arch, self._skeleton, self.device)
        )

    def plan(self, mirroring: str) -> Plan:
        design, rung, sizing = self._size()
        networks = self._candidates(design, rung)
        test_images, curve_images, attack_seconds = self._attack_budget(networks[design.name])
        racing = _RACE_SHARE if len(networks) > 1 else 0.0
        training = 1 - racing * len(networks)
        speeds = {name: self._speed(str(n)) if self.minutes else None for name, n in networks.items()}
        seconds, warnings = self._seconds_left(attack_seconds), []
        if seconds is not None and seconds <= _SHORTEST_SECONDS:
            warnings.append(
                f"--minutes {self.minutes:g} does not cover reading the data and attacking the model, so the "
                "command takes longer, and hardly trains. Give it more time."
            )
        # A cheaper shape would win a short race by seeing more images, and then fall behind.
        most_race_images = self._images(networks[design.name], seconds) * racing
        entrants = []
        for name, network in networks.items():
            images, (params, macs, _) = self._images(network, seconds), cost_of(str(network), self._skeleton)
            height, width = (
                -(-side // (network.pool * network.stem)) for side in self._skeleton.image_shape[1:]
            )
            final = images if self.images else images * training
            entrants.append(
                PlannedNetwork(
                    name,
                    str(network),
                    params,
                    macs,
                    (height, width),
                    speeds[name],
                    round(min(images * racing, most_race_images)),
                    round(final),
                )
            )
        return Plan(
            minutes=self.minutes,
            device=str(self.device),
            threads=torch.get_num_threads(),
            sizing=sizing,
            entrants=entrants,
            race_seconds=seconds * racing if seconds and racing else None,
            training_seconds=seconds and seconds * training,
            test_images=test_images,
            warnings=warnings,
            curve_images=curve_images,
            mirroring=mirroring,
        )

    def _fits(self, rung: int) -> Callable[[Residual], bool]:
        return lambda network: (
            cost_of(str(network), self._skeleton).params <= rung and self.limits.excess(str(network)) is None
        )

    def _largest(self, rung: int) -> tuple[Design, Residual] | None:
        shape = self._skeleton.image_shape
        design = first_choice(rung, shape, self._fits(rung))
        network = design and design.widest(shape, self._fits(rung))
        return (design, network) if design and network else None

    def _size(self) -> tuple[Design, int, str]:
        """The design, its most parameters, and the reason. Sizes double while the next one would pay."""
        smallest = str(SMALLEST.at(0, self._skeleton.image_shape))
        if excess := self.limits.excess(smallest):
            raise UsageError(f"The smallest network possible {excess}. Raise the limit.")
        # The head grows with the classes, and should not crowd out the rest.
        lowest = max(_LOWEST_RUNG, 4 * cost_of(smallest, self._skeleton).params, 200 * self._skeleton.classes)
        rung = max(_FIRST_RUNG, lowest)
        chosen = self._largest(rung) or (SMALLEST, SMALLEST.at(0, self._skeleton.image_shape))
        while rung // 2 >= lowest and not self._learns(chosen[1], _IMAGES_TO_STAY):
            rung //= 2
            chosen = self._largest(rung) or chosen
        while True:
            larger = self._largest(2 * rung) or chosen
            if self._params(larger[1]) <= self._params(chosen[1]):
                return chosen[0], rung, "It is the largest within the limits."
            if self._params(larger[1]) > max(_FIRST_RUNG, _PARAMETERS_PER_IMAGE * self._train_images):
                return chosen[0], rung, "A larger one would need more images."
            overfits = self._params(larger[1]) > _OVERFITS_FROM * self._train_images
            needed = _IMAGES_IF_OVERFITTING if overfits else _IMAGES_TO_GROW
            if not (self._learns(chosen[1], needed) and self._learns(larger[1], needed)):
                return chosen[0], rung, "A larger one would not finish learning in this time."
            chosen, rung = larger, 2 * rung

    def _params(self, network: Residual) -> int:
        return cost_of(str(network), self._skeleton).params

    def _learns(self, network: Residual, images_per_parameter: float) -> bool:
        images = self._images(network, self._seconds_left(0.0))
        return images >= images_per_parameter * self._params(network)

    def _images(self, network: Residual, seconds: float | None) -> float:
        """How many it would train on with all the time."""
        if seconds is not None:
            return seconds * (1 - _VALIDATION_SHARE) * self._speed(str(network))
        if self.images:
            return self.images
        return min(
            self.work / work_of(cost_of(str(network), self._skeleton).macs), _MOST_PASSES * self._train_images
        )

    def _seconds_left(self, attack_seconds: float) -> float | None:
        """For each training."""
        if self.minutes is None:
            return None
        left = 60 * self.minutes - (time.monotonic() - self.started) - _OUTSIDE_SECONDS - attack_seconds
        return max(left / self.trainings, _SHORTEST_SECONDS)

    def _candidates(self, design: Design, rung: int) -> dict[str, Residual]:
        """The first choice, and its challengers if there is enough time and validation data."""
        fitted = {
            each.name: each.widest(self._skeleton.image_shape, self._fits(rung))
            for each in (design, *challengers(design))
        }
        distinct: dict[str, Residual] = {}
        for name, network in fitted.items():
            if network and network not in distinct.values():
                distinct[name] = network
        passes = self._images(distinct[design.name], self._seconds_left(0.0)) / self._train_images
        validation = len(self.trainer.data.validation or ())
        pays = passes >= _RACE_FROM_PASSES and validation >= _RACE_FROM_VALIDATION
        return dict(list(distinct.items())[: self.entrants or (_USUAL_ENTRANTS if pays else 1)])

    def _attack_budget(self, network: Residual) -> tuple[int, int, float]:
        """How many images to attack for the test and for the curve, and the seconds to keep for that."""
        test, curve = self.test_images, CURVE_IMAGES
        if self.minutes is None:
            return test, curve, 0.0
        speed, passes = (
            attack_speed(self.trainer, str(network), self._skeleton, self.device),
            self.attack_passes,
        )
        affordable = 60 * self.minutes * speed

        def needed() -> int:
            return test * passes.test + min(test, curve) * passes.curve

        while (
            curve > _FEWEST_CURVE_IMAGES and min(test, curve) * passes.curve > _MOST_CURVE_SHARE * affordable
        ):
            curve //= 2
        while self.may_cut_test and test > _FEWEST_TEST_IMAGES and needed() > _MOST_ATTACK_SHARE * affordable:
            test = max(_FEWEST_TEST_IMAGES, 100 * math.ceil(test / 200))
        return test, curve, needed() / speed
