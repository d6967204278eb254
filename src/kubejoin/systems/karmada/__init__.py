"""A member cluster of Karmada in pull mode. Its state is objects in that cluster, and no files."""
