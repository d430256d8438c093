"""Turn rows of text, images and 3D meshes into fine-tuning batches."""

import lazy_loader

# The public names are listed once, in __init__.pyi: type checkers read it, and each loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
