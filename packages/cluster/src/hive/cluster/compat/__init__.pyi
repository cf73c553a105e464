from . import control as control
from . import infra as infra
from . import orch as orch
