"""The networks of the SuperMeshNet paper. They need torch and torch_geometric."""
