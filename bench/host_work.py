"""Time what Python does for a call of a Triton op, with the launch left out. It needs no GPU.

    python bench/host_work.py

This prints which `desenat_aug` it found, since test_host.py runs it on a release too. Then, for each name of
a case on its standard input, it prints the seconds of CPU time that one call takes.

CPU tensors pose as CUDA ones, and a compiled kernel is a function that does nothing. So the time has the
checks, autograd, the allocations (on a CPU) and the choice of a kernel, and none of Triton's own launcher.
Random draws do run, on clouds so small that they cost what their dispatch does.
"""

import sys
import time
from functools import partial

import torch

import desenat_aug
from desenat_aug import DesenAT, GraphSelfDistillLoss, ShapleyFilter
from desenat_aug.functional import shapley_filter


class NoLaunch:
    """Stands for a compiled kernel."""

    def __getitem__(self, grid):
        return self.launch

    def launch(self, *arguments, **options):
        return self


def pose_as_cuda():
    """Returns a list that gains each kernel that would have been compiled."""
    import triton

    compiled = []
    triton.JITFunction.__getitem__ = lambda kernel, grid: compiled.append(kernel) or NoLaunch().launch
    # Each stand-in is a built-in that costs about what the real one does.
    torch.Tensor.is_cuda, torch.Tensor.is_cpu = torch._C.TensorBase.is_cpu, torch._C.TensorBase.is_cuda
    torch.cuda._initialized = True
    torch._C._cuda_getDevice = (-1).__int__
    torch.cuda._exchange_device = torch.cuda._maybe_exchange_device = int
    return compiled


def cases():
    found = {}
    for rows, classes in [(32, 40), (256, 1000)]:
        logits = [torch.randn(rows, classes, requires_grad=True) for _ in range(2)]
        loss = partial(GraphSelfDistillLoss(), *logits, torch.randint(classes, (rows,)))
        found[f"loss {rows}×{classes}, forward"] = loss
        found[f"loss {rows}×{classes}, forward and backward"] = partial(_with_gradients, loss, logits)
    points, scores = torch.randn(32, 1024, 3), torch.randn(32, 1024)
    warp = {"matrix": torch.randn(32, 3, 3), "noise": torch.randn(32, 768, 3)}
    found["view 32×1024"] = partial(shapley_filter, points, scores, 0.75, **warp)
    found["filter 32×1024"] = partial(ShapleyFilter(0.75), points, scores)
    step = DesenAT(torch.nn.Identity(), filter=ShapleyFilter(0.75))
    small = torch.randn(2, 8, 3), torch.randn(2, 8)
    found["view with its draws"] = partial(step._adversarial_view, *small, None)
    return found


def _with_gradients(loss, logits):
    return torch.autograd.grad(loss(), logits)


def main(calls=200):
    compiled, functions = pose_as_cuda(), cases()
    print(desenat_aug.__file__, flush=True)
    for line in sys.stdin:
        function = functions[line.strip()]
        function()
        assert compiled, "plain torch ran in place of Triton"
        start = time.process_time()
        for _ in range(calls):
            function()
        print((time.process_time() - start) / calls, flush=True)


if __name__ == "__main__":
    main()
