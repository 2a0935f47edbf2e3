# The built-in classes, which are public. lazy_loader reads this file, and so do type checkers.
from .darts import Darts as Darts
from .nb201 import NB201 as NB201
from .residual import Residual as Residual
from .residual import ResidualNets as ResidualNets
from .wrn import WideResNets as WideResNets
