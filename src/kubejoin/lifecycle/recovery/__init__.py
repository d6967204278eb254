"""A node's recovery key, with which it gets a new client certificate after its own has expired."""
