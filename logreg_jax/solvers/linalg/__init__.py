"""Hessians, and linear solves with them."""
