"""The ops that only select and copy: their declarations, and their reference."""

from .extreme import Extreme
from .max_pool import MaxPool
from .triangle import Triangle
from .upsample import Upsample

MAX_POOL2D = MaxPool()
ARGMAX = Extreme("argmax")
ARGMIN = Extreme("argmin")
UPSAMPLE_NEAREST = Upsample()
TRIL = Triangle("tril")
TRIU = Triangle("triu")
