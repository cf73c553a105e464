from .cluster import Cluster as Cluster
from .cluster import list_clusters as list_clusters
from .hooks import ProviderKind as ProviderKind
from .hooks import hookimpl as hookimpl
from .plan import Plan as Plan
from .providers.interface import Provider as Provider
from .shell import Shell as Shell
from .spec import Spec as Spec
