"""Use a GPU for a moment from another process, so that all engines on it are in the same state.

On an H200, an engine's steps become about 0.2 ms shorter, for good, once another CUDA context has run after its start.
Side by side, that happens to all engines but the last to start, whose draft length would then look 3% worse.
So would a length that happens to start alone.
"""

import sys

from specdec_bench.engines.programs import run
from specdec_bench.machine.gpus import Gpu

_PATIENCE_S = 20
_PROGRAM = """
from ctypes import CDLL, byref, c_size_t, c_uint64, c_void_p
cuda, context, memory = CDLL("libcuda.so.1"), c_void_p(), c_uint64()
assert not cuda.cuInit(0)
assert not cuda.cuDevicePrimaryCtxRetain(byref(context), 0)
assert not cuda.cuCtxSetCurrent(context)
assert not cuda.cuMemAlloc_v2(byref(memory), c_size_t(2**20))
assert not cuda.cuMemsetD32_v2(memory, 1, c_size_t(2**18))
assert not cuda.cuCtxSynchronize()
"""


def run_second_context(gpu: Gpu) -> bool:
    """Return whether it worked."""
    device = {"CUDA_VISIBLE_DEVICES": gpu.uuid or gpu.selector}
    return not run([sys.executable, "-I", "-S", "-c", _PROGRAM], device, _PATIENCE_S).returncode
