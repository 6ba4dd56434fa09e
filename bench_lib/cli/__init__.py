"""The command line: one module a verb, and one error boundary in `app`."""
