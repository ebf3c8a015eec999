"""Scores kept on disk, and kept with their points."""

from desenat_integrations.scores.dataset import ScoredDataset
from desenat_integrations.scores.scoring import attribute, load_scores, scores_path, scoring_seconds

__all__ = ["ScoredDataset", "attribute", "load_scores", "scores_path", "scoring_seconds"]
