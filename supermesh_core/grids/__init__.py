"""VTK data to plain arrays and back. Needs `vtkmodules` alone, from VTK 9.2 on."""
