"""Which backend runs on this machine, why, and whether it gives the right answers."""

import platform
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import topofast
from topofast import ops
from topofast.geometry.topology import Topology
from topofast.nn.field import OccupancyMLP
from topofast.ops import native
from topofast.ops.dispatch import Backend, backend

#: Of the largest value. Float32 stays below a tenth of it, and a fault is far above.
TOLERANCE = 1e-4

Case = tuple[Callable[..., Tensor], list[Tensor]]


def diagnose() -> dict[str, Any]:
    devices = [
        torch.device("cpu"),
        *(torch.device("cuda", i) for i in range(torch.cuda.device_count())),
    ]
    reports = {str(device): _examine(device) for device in devices}
    return {
        "topofast": topofast.__version__,
        "torch": torch.__version__,
        "python": platform.python_version(),
        "threads": torch.get_num_threads(),
        "extension": native.MODULE and native.MODULE.__file__,
        "built_with_cuda": "cuda" in native.KERNELS,
        "devices": reports,
        "ok": all(report["agrees"] for report in reports.values()),
    }


def _examine(device: torch.device) -> dict[str, Any]:
    obstacle = native.obstacle(device)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        cases = _cases()
    chosen: Backend = "reference" if obstacle else "native"
    errors = {name: _error(case, chosen, device) for name, case in cases.items()}
    if obstacle:
        kernels, why = None, obstacle
    else:
        kernels = native.KERNELS[device.type].name
        why = "the extension has kernels for this device"
        if device.type == "cpu":
            why = f"this processor runs {', '.join(k.name for k in native.MODULE.cpu)}"
    agrees = all(error < TOLERANCE for error in errors.values())
    return {"backend": chosen, "kernels": kernels, "why": why, "errors": errors, "agrees": agrees}


def _cases() -> dict[str, Case]:
    topology = Topology(torch.randint(300, (600, 3)), 300)
    weights, biases = OccupancyMLP((25, 96, 40, 1), (2,)).tensors()
    camera = torch.eye(4)

    def pixel_mlp(points: Tensor, features: Tensor, *layers: Tensor) -> Tensor:
        return ops.pixel_mlp(points, features, camera.to(points), layers[:3], layers[3:], (2,))

    return {
        "pixel_mlp": (
            pixel_mlp,
            [torch.randn(1, 200, 3), torch.randn(1, 24, 9, 11), *weights, *biases],
        ),
        "cheb_conv": (
            lambda x, weight: ops.cheb_conv(x, weight, topology.chebyshev),
            [torch.randn(2, 300, 20), torch.randn(3, 20, 40)],
        ),
        "laplacian": (lambda d: ops.laplacian(d, topology.laplacian)[0], [torch.randn(300, 3)]),
    }


def _error(case: Case, name: Backend, device: torch.device) -> float:
    """The worst error among the values and gradients, against the reference in float64."""
    function, inputs = case

    def run(name: Backend, device: torch.device | str, dtype: torch.dtype) -> list[Tensor]:
        leaves = [t.detach().to(device, dtype).requires_grad_() for t in inputs]
        with backend(name), torch.enable_grad():
            value = function(*leaves)
            return [
                t.detach().cpu()
                for t in (value, *torch.autograd.grad(value.square().sum(), leaves))
            ]

    pairs = zip(
        run(name, device, torch.float32), run("reference", "cpu", torch.float64), strict=True
    )
    return float(torch.stack([(a - b).abs().max() / b.abs().max() for a, b in pairs]).max())
