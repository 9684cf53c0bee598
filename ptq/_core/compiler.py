"""The options with which XLA compiles ptq's loops.

Most are XLA's own and undocumented, so each is used only where it was tested.
"""

import jax

from ptq._core.branches import on_cpu

_TESTED_ON_CPU = ((0, 10), (0, 11), (0, 12))  # Versions of JAX.
_TESTED_ON_GPU = ((0, 11),)
_PRODUCTS_ONLY = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"


def cpu_hints_apply() -> bool:
    return on_cpu() and jax.__version_info__[:2] in _TESTED_ON_CPU


def compiler_options(
    *, deterministic: bool = False, devices_communicate: bool = False
) -> dict[str, str | bool]:
    """The options for a loop of many small operations, on the default kind of device."""
    options: dict[str, str | bool] = {}
    if cpu_hints_apply():
        # Keep sums out of the YNNPACK library, which is ten times slower on rows of a few numbers.
        options["xla_cpu_experimental_ynn_fusion_type"] = _PRODUCTS_ONLY
    tested_gpu = jax.default_backend() == "gpu" and jax.__version_info__[:2] in _TESTED_ON_GPU
    if tested_gpu and not devices_communicate:
        # A step is hundreds of tiny kernels. Those that share no buffer may run at the same time.
        options["xla_gpu_command_buffer_scheduling_mode"] = "CONCURRENT"
    if deterministic:
        # This also turns off the choice of kernels by timing, which differs between runs.
        options["xla_gpu_deterministic_ops"] = True
    return options
