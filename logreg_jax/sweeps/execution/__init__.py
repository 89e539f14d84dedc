"""Host code: plans a sweep and runs the plan."""
