"""Helpers that every layer may use: atomic files, progress, extras and names."""
