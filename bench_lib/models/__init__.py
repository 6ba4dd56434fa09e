"""Find, identify and inspect model files, and make valid inputs for them."""
