"""A strategy of your own: hill climbing."""

import robustnas


@robustnas.register_strategy("hill-climbing")
class HillClimbing(robustnas.Strategy):
    neighbours: int = 4

    def plan(self, problem: robustnas.Problem) -> robustnas.Plan:
        """Yield requests, and be sent their outcomes. The search ends this when the budget is spent."""
        domain, rng = problem.domain, problem.rng
        taken: set[str] = set()
        outcomes = yield [robustnas.Request(arch) for arch in domain.sample(self.neighbours, rng, taken)]
        while True:
            best = max(outcomes, key=lambda outcome: outcome.sort_score)
            moves = (domain.mutate(domain.space.encode(best.arch), rng) for _ in range(self.neighbours))
            archs = (domain.near(genes, rng, taken) for genes in moves)
            outcomes = [best, *(yield [robustnas.Request(arch) for arch in archs if arch])]


if __name__ == "__main__":
    found = robustnas.search(space="nb201", strategy="hill-climbing", budget=40, max_params=400_000)
    print(f"{found.best.params} {found.best.arch}")
