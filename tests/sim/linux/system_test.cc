// Forks, descriptors, and files that shrink while they are mapped.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/sim/fixture.h"

namespace libpager::sim {
namespace {

using LinuxTest = SimTest;

TEST_F(LinuxTest, ParentGoesOnAfterAFork) {
  EXPECT_OK(Write(a, page));
  const pid_t child = fork();
  if (child == 0) _exit(cuStreamSynchronize(a));
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(WEXITSTATUS(status), kNotInitialized);
  EXPECT_OK(cuStreamSynchronize(a));
}

TEST_F(LinuxTest, ReadOnlyFileUploadsAndMayBeTruncated) {
  const int file = memfd_create("weights", 0);
  ASSERT_EQ(write(file, host, kPage), ssize_t{kPage});
  void* mapping = mmap(nullptr, kPage, PROT_READ, MAP_SHARED, file, 0);
  EXPECT_OK(cuMemHostRegister(mapping, kPage, kHostRegisterReadOnly));
  EXPECT_EQ(cuMemcpyDtoHAsync(mapping, page, kPage, a), kInvalidValue);
  EXPECT_OK(cuMemcpyHtoDAsync(page, mapping, kPage, a));
  EXPECT_OK(cuStreamSynchronize(a));
  Bytes uploaded(kPage);
  EXPECT_TRUE(Peek(page, uploaded.data(), kPage));
  EXPECT_EQ(uploaded, Bytes(host, host + kPage));

  EXPECT_OK(cuMemcpyHtoDAsync(page, mapping, kPage, a));
  EXPECT_EQ(ftruncate(file, 0), 0);
  EXPECT_OK(cuMemHostUnregister(mapping));
  munmap(mapping, kPage);
  close(file);
}

TEST_F(LinuxTest, HandlesAreSharedOnlyAsRequested) {
  AllocationProperties properties = kOnDevice0;
  properties.handle_types = kShareByDescriptor;
  MemoryHandle handle = 0;
  int descriptor = -1;
  EXPECT_OK(cuMemCreate(&handle, kPage, &properties, 0));
  EXPECT_EQ(cuMemExportToShareableHandle(&descriptor, frame, kShareByDescriptor, 0), kInvalidValue);
  EXPECT_OK(cuMemExportToShareableHandle(&descriptor, handle, kShareByDescriptor, 0));
  EXPECT_EQ(close(descriptor), 0);
  EXPECT_OK(cuMemRelease(handle));
}

}  // namespace
}  // namespace libpager::sim
