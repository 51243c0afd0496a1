// bcryptprimitives.dll, which Wine 8 lacks. Extensions in Rust, such as safetensors, import this.
#include <windows.h>

BOOLEAN WINAPI SystemFunction036(void* bytes, ULONG size);  // Known as RtlGenRandom.

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE* bytes, SIZE_T size) {
  return size <= MAXDWORD && SystemFunction036(bytes, (ULONG)size);
}
