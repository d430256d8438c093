"""How a store keeps a row's images and meshes."""
