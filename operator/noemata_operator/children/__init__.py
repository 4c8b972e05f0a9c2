"""Pure builders of the objects that a NoemataDeployment owns."""
