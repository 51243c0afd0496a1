// All that the simulator and its tests ask of the operating system. Each has a folder.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace libpager::sim {

// Whole pages of zeros, which take no memory until they are committed. Null if the system refuses.
std::byte* ReservePages(uint64_t size);
[[nodiscard]] bool CommitPages(std::byte* bytes, uint64_t size);
void FreePages(std::byte* bytes, uint64_t size);

bool IsAccessible(void* bytes, uint64_t size, bool to_write);
// What has been cut off the file reads as zeros.
void ReadMappedFile(std::byte* from, std::byte* to, uint64_t size);

// Bytes for another process, where the system has descriptors to pass.
bool HasDescriptors();
std::optional<int> WriteDescriptor(const std::byte* bytes, uint64_t size);
uint64_t DescriptorSize(int descriptor);  // 0 if it is none.
[[nodiscard]] bool ReadDescriptor(int descriptor, std::byte* bytes, uint64_t size);

void WatchForks(void (*before)(), void (*in_parent)(), void (*in_child)());

// A symbol of the library that has the CUDA driver's file name, or null.
void* FindInDriver(const char* symbol);
void SetVariable(const char* name, const char* value);

}  // namespace libpager::sim
