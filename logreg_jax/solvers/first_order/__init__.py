"""Parts shared by the first-order solvers."""
