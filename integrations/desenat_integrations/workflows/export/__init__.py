"""A run as one ONNX file, from raw scans to logits."""

from desenat_integrations.workflows.export.writing import export_onnx

__all__ = ["export_onnx"]
