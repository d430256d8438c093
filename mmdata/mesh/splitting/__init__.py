"""Split cells of any shape into simplices, for the file readers and for other libraries' meshes."""
