"""Solvers for the Newton subproblem under an L1 penalty."""
