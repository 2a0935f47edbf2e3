"""Decorators that add a user's own component. docs/plugins.md shows each."""

from robustnas.attacks.base import ATTACKS
from robustnas.evaluators.base import EVALUATORS
from robustnas.proxies.base import PROXIES
from robustnas.spaces.base import SPACES
from robustnas.strategies.base import STRATEGIES

register_attack = ATTACKS.register
register_evaluator = EVALUATORS.register
register_proxy = PROXIES.register
register_space = SPACES.register
register_strategy = STRATEGIES.register
