"""A replacement for ec2-cluster's Python API: `import hive.cluster.compat as ec3`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
