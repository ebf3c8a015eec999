from desenat_kernels.distill.op import distill_loss
from desenat_kernels.distill.reference import LossOptions

__all__ = ["LossOptions", "distill_loss"]
