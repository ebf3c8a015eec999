from desenat_kernels.pooling.op import neighbour_max

__all__ = ["neighbour_max"]
