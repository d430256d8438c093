from .compose import Compose as Compose
from .geometry import Compact as Compact
from .geometry import Normalize as Normalize
from .sampling import SampleCells as SampleCells
from .sampling import SamplePoints as SamplePoints
