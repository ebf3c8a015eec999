"""Tensors in, tensors out: each op has a plain-torch reference and a Triton kernel."""
