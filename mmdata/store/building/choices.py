"""How a store can keep images and meshes. A config is checked against these before torch is imported."""

IMAGE_CHOICES = ("auto", "tiles", "encoded")
MESH_CHOICES = ("auto", "copy", "refer")
