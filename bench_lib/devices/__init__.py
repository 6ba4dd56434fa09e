"""Streams, events, buffers, gates and graphs, on the GPU (`cuda`) or on threads (`host`)."""
