# The built-in classes, which are public. lazy_loader reads this file, and so do type checkers.
from .proxy import ProxyEvaluator as ProxyEvaluator
from .supernet import SupernetEvaluator as SupernetEvaluator
from .table import TableEvaluator as TableEvaluator
from .train import TrainEvaluator as TrainEvaluator
