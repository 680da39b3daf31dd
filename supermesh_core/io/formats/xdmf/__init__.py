"""XDMF 2 and 3. The VTK on PyPI has only the XDMF 2 reader, which misreads most current writers."""
