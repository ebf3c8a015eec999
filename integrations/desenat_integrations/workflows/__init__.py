"""What a person asks of a run: the demo, an evaluation, its reports and predictions."""
