"""Methods that compute a Newton step."""
