"""Whole jobs: the scheduler, the child process that hosts an engine, and asv."""
