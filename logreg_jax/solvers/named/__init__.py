"""The solvers that ``fit`` takes by name, one file each."""
