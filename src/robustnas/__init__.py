"""Find, train, attack and export neural networks that stand up to adversarial attack.

`__init__.pyi` lists the public API. A name is imported on first use, so the command starts without torch.
"""

import lazy_loader

from robustnas.core.version import VERSION

__version__ = VERSION
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
