from .shell import Shell as Shell
from .transfers import Transfer as Transfer
