"""Cells of any shape split into simplices, for the file readers and for other libraries' meshes."""
