"""Allocates on the first GPU, and prints how much memory it has."""

from ctypes import CDLL, byref, c_size_t, c_void_p

cuda = CDLL("libcuda.so.1")
context, address, free, total = c_void_p(), c_void_p(), c_size_t(), c_size_t()
assert cuda.cuInit(0) == 0
assert cuda.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0
assert cuda.cuMemAlloc_v2(byref(address), c_size_t(2**20)) == 0
assert cuda.cuMemGetInfo_v2(byref(free), byref(total)) == 0
print(total.value)
