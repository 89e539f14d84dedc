"""Fits and predictions with NumPy input and output."""
