"""Every setting, declared once. Its flag, TOML key, Python argument and stored form follow from that."""
