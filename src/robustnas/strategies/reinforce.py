"""A recurrent controller trained by REINFORCE (Zoph and Le, 2017), as in the ZCP paper's B.6."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from robustnas.core.isolation import seeded
from robustnas.core.settings import Amount, Count
from robustnas.spaces.base import Genes
from robustnas.strategies.base import STRATEGIES, Plan, Problem, Strategy, requests_for, standard_ranks


class Controller(nn.Module):
    """An LSTM that chooses one gene at a time, seeing its last choice."""

    def __init__(self, choices: list[tuple[int, ...]], width: int) -> None:
        super().__init__()
        self.cell = nn.LSTMCell(width, width)
        self.embeddings = nn.ModuleList(nn.Embedding(len(values), width) for values in choices)
        self.heads = nn.ModuleList(nn.Linear(width, len(values)) for values in choices)

    def forward(self, count: int, choose: Callable[[int, Tensor], Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """The count×genes indices that `choose` picks, with each row's log probability and entropy."""
        previous, state = torch.zeros(count, self.cell.input_size), None
        picks, chances, entropies = [], [], []
        for gene, (head, embedding) in enumerate(zip(self.heads, self.embeddings, strict=True)):
            state = self.cell(previous, state)
            log_chances = head(state[0]).log_softmax(dim=1)
            picks.append(choose(gene, log_chances))
            chances.append(log_chances.gather(1, picks[-1][:, None])[:, 0])
            entropies.append(-(log_chances.exp() * log_chances).sum(dim=1))
            previous = embedding(picks[-1])
        return torch.stack(picks, dim=1), torch.stack(chances).sum(dim=0), torch.stack(entropies).mean(dim=0)


@STRATEGIES.register("reinforce")
class Reinforce(Strategy):
    """A recurrent controller learns by policy gradient (Zoph and Le, 2017) to sample good networks.

    The reward is a score's rank among all so far, which suits any evaluator's scale.

    A repeated or disallowed sample is replaced by a close one, and the controller learns from that.
    """

    batch: Count = 4
    width: Count = 32
    lr: Amount = 0.05
    entropy: Amount = 0.5

    def plan(self, problem: Problem) -> Plan:
        domain, rng = problem.domain, problem.rng
        with seeded(int(rng.integers(2**31))):
            controller = Controller(domain.choices, self.width)
        optimiser = torch.optim.Adam(controller.parameters(), self.lr)
        taken: set[str] = set()
        scores: list[float] = []
        while len(taken) < problem.budget:
            found = (
                domain.near(genes, rng, taken) for genes in self._sample(controller, domain.choices, rng)
            )
            outcomes = yield requests_for([arch for arch in found if arch])
            scores += [outcome.sort_score for outcome in outcomes]
            rewards = torch.tensor(standard_ranks(scores)[-len(outcomes) :], dtype=torch.float32)
            indices = torch.tensor([_indices(domain.space.encode(o.arch), domain.choices) for o in outcomes])
            with torch.enable_grad():
                _, log_chances, entropies = controller(
                    len(indices), lambda gene, _, known=indices: known[:, gene]
                )
                optimiser.zero_grad()
                (-rewards * log_chances - self.entropy * entropies).mean().backward()
            optimiser.step()

    @torch.no_grad()
    def _sample(
        self, controller: Controller, choices: list[tuple[int, ...]], rng: np.random.Generator
    ) -> list[Genes]:
        def draw(gene: int, log_chances: Tensor) -> Tensor:
            return (log_chances + torch.from_numpy(rng.gumbel(size=tuple(log_chances.shape)))).argmax(dim=1)

        rows = controller(self.batch, draw)[0].tolist()
        return [tuple(values[index] for values, index in zip(choices, row, strict=True)) for row in rows]


def _indices(genes: Genes, choices: list[tuple[int, ...]]) -> list[int]:
    """A table may hold values that the space does not search; they count as the first choice."""
    return [values.index(gene) if gene in values else 0 for gene, values in zip(genes, choices, strict=True)]
