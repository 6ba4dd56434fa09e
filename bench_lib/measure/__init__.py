"""The request pipeline, and what its timings add up to."""
