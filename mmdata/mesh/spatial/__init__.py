"""Neighbours, bounding boxes, spatial order, and changes of position."""
