from desenat_kernels.masking.op import mask_points

__all__ = ["mask_points"]
