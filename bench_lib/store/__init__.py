"""Run folders on disk, and pandas frames over them."""
