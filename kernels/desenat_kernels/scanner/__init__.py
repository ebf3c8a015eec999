from desenat_kernels.scanner.op import scan_points
from desenat_kernels.scanner.spec import SCANNER_KINDS, ScannerOptions

__all__ = ["SCANNER_KINDS", "ScannerOptions", "scan_points"]
