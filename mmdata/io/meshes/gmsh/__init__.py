"""Gmsh files."""
