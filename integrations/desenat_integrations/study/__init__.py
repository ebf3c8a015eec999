"""Many runs from one TOML file, and their tables. Workers import this before they limit their threads."""
