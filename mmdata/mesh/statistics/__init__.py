"""Statistics over many meshes or tensors, which are read one at a time."""

# A pickled result of `field_stats` from the first release names its classes by this package.
from mmdata.mesh.statistics.fields import FieldStats as FieldStats
from mmdata.mesh.statistics.fields import StatsByField as StatsByField
