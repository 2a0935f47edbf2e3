"""Bayesian optimisation with a Gaussian process on ranks."""

from typing import ClassVar

import numpy as np

from robustnas.core.records import Outcome, best_first
from robustnas.core.settings import Amount, Count
from robustnas.strategies.base import STRATEGIES, Plan, Problem, Strategy, requests_for, standard_ranks
from robustnas.strategies.gaussian_process import GaussianProcess, Matrix

_REMEMBERED = 400


@STRATEGIES.register("bayes")
class Bayes(Strategy):
    """Bayesian optimisation: measures the candidates whose upper confidence bound is highest.

    With a warm start, a second process learns a proxy's ranks from `warm_candidates` networks. Its
    favourites are measured first, and its prediction is the prior mean of the main process.
    """

    takes_prior: ClassVar[bool] = True

    warm: bool = True
    """Whether to start from the default proxy, which is free, when --proxy names no other."""
    initial: Count = 8
    batch: Count = 1
    exploration: Amount = 1.5
    candidates: Count = 200
    """Random draws and children considered at each step, in a space too large to list."""
    warm_candidates: Count = 200

    def wants_prior(self) -> bool:
        return self.warm

    def plan(self, problem: Problem) -> Plan:
        domain, rng = problem.domain, problem.rng
        reference = domain.sample(self.warm_candidates, rng, set())
        spread = max(2 * float(domain.features(reference).var(axis=0).sum()), 1.0)
        guide, first = None, reference[: self.initial]
        if problem.prior is not None:
            ranks = standard_ranks(problem.prior(reference))
            guide = GaussianProcess(domain.features(reference), ranks, spread)
            first = [reference[index] for index in (-ranks).argsort(kind="stable")[: (self.initial + 1) // 2]]

        def prior_mean(features: Matrix) -> Matrix:
            return guide.predict(features)[0] if guide else np.zeros(len(features))

        listed = list((domain.listing or {}).values())
        listed_features = domain.features(listed)
        listed_prior = prior_mean(listed_features) if listed else np.zeros(0)
        outcomes: list[Outcome] = yield requests_for(first)
        taken = {domain.space.key(arch) for arch in first}
        while len(taken) < problem.budget:
            known = best_first(outcomes)[:_REMEMBERED]
            features = domain.features([outcome.arch for outcome in known])
            residuals = standard_ranks([outcome.sort_score for outcome in known]) - prior_mean(features)
            archs, options, prior = listed, listed_features, listed_prior
            if not listed:
                seen, parents = set(taken), [outcome.arch for outcome in known[: self.initial]]
                archs = domain.offspring(parents, self.candidates, rng, seen)
                archs += domain.sample(self.candidates // 4, rng, seen)
                options = domain.features(archs)
                prior = prior_mean(options)
            mean, deviation = GaussianProcess(features, residuals, spread).predict(options)
            # Rounding keeps the last bits of a matrix product from deciding between equals.
            promise = (prior + mean + self.exploration * deviation).round(8)
            chosen = []
            for index in (-promise).argsort(kind="stable"):
                if (key := domain.space.key(archs[index])) not in taken:
                    taken.add(key)
                    chosen.append(archs[index])
                if len(chosen) == self.batch:
                    break
            outcomes = outcomes + (yield requests_for(chosen))
