"""Allowing or forbidding TF32 for one run, whichever of torch's two interfaces the caller uses."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


@contextmanager
def tf32_allowed(allowed: bool, device: torch.device) -> Iterator[None]:
    matmul: Any = torch.backends.cuda.matmul
    cudnn: Any = torch.backends.cudnn
    with ExitStack() as stack:
        if device.type == "cuda":
            # `fp32_precision` came with torch 2.9.
            newer = [matmul, cudnn.conv, cudnn.rnn] if hasattr(cudnn, "conv") else []
            for switch in newer:
                stack.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
            for backend, default in ((matmul, False), (cudnn, True)):
                try:
                    before = backend.allow_tf32
                    if before == allowed:
                        continue
                except RuntimeError:
                    # The caller has set `fp32_precision` to something else, and left this one alone.
                    before = default
                stack.callback(setattr, backend, "allow_tf32", before)
                # This sets both interfaces, so that code which reads either keeps working.
                backend.allow_tf32 = allowed
            for switch in newer:
                switch.fp32_precision = "tf32" if allowed else "ieee"
        yield
