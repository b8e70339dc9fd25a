from .config import RECIPES as RECIPES
from .config import Job as Job
from .config import Recipe as Recipe
from .distributed import Cluster as Cluster
from .trainer import Training as Training
