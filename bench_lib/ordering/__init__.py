"""Ordering bugs in the user's own code: the happens-before model, the tracer and the lint."""
