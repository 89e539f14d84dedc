"""Traced code: follows a path of increasing C."""
