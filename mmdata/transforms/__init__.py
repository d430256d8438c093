"""Rows to messages, mesh to mesh, and messages to tokens. The mesh transforms are imported from here."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
