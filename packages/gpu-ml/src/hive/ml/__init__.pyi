from .cluster import KMeans as KMeans
from .io.models import load_model as load_model
from .io.models import save_model as save_model
