"""A gang's life on the nodes, from its binding to its end."""
