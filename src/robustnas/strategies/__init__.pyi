# The built-in classes, which are public. lazy_loader reads this file, and so do type checkers.
from .bayes import Bayes as Bayes
from .es_crna_me import EsCrnaMe as EsCrnaMe
from .evolution import Evolution as Evolution
from .nsga2 import Nsga2 as Nsga2
from .random import RandomSearch as RandomSearch
from .reinforce import Reinforce as Reinforce
