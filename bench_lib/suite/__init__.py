"""What to measure: TOML and flags, turned into frozen records."""
