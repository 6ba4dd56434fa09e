"""The asv suite. Benchmarks that you add to this folder run with `streambench bench` too."""
