"""A package, so that the control plane stops before any other folder's tests begin."""
