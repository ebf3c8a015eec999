"""Procedures that corrupt clouds, and the generator that seeds and runs them. Benchmarks name them."""

from desenat_integrations.corruptions.draws import Draws
from desenat_integrations.corruptions.generate import SEVERITIES, Corruption

__all__ = ["SEVERITIES", "Corruption", "Draws"]
