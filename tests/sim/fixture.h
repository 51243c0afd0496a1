// What the simulator's own tests share.
#pragma once

#include <gtest/gtest.h>

#include <cstring>

#include "libpager/device/checksum.h"
#include "tests/sim/sim.h"

#define EXPECT_OK(call) EXPECT_EQ(call, kSuccess)

namespace libpager::sim {

using Offences = std::vector<Offence>;
using Bytes = std::vector<unsigned char>;

inline constexpr size_t kPage = 4096;
inline constexpr size_t kHostBytes = 8 * kPage;
inline constexpr AllocationProperties kOnDevice0{kAllocationPinned, 0, {kLocationDevice, 0}};
inline constexpr AccessDescription kReadWrite{{kLocationDevice, 0}, kAccessReadWrite};

// A context with two streams, a kernel, pinned memory, and a reservation of four pages: `page` and
// `alias` show one frame, `neighbour` follows `page` and shows another, and `hole` is unmapped.
class SimTest : public testing::Test {
 protected:
  void SetUp() override { Start({}); }
  void TearDown() override { Stop(); }
  void Restart(const Config& config);

  static EventHandle Record(StreamHandle stream);
  static void Order(StreamHandle first, StreamHandle then);
  // Returns how many times the answer was not-ready.
  static int PollUntilReady(EventHandle event);
  static void Map(Pointer address, MemoryHandle handle);
  static Offences TakeOffences();

  Result Write(StreamHandle stream, Pointer address, size_t size = kPage);
  // Launches the kernel. Each launch has sums of its own, which Sum() adds up.
  Result Read(StreamHandle stream, Pointer address, size_t size = kPage, uint64_t nanoseconds = 0);
  ChecksumWord Sum() const;

  Context context = nullptr;
  StreamHandle a = nullptr;
  StreamHandle b = nullptr;
  unsigned char* host = nullptr;
  MemoryHandle frame = 0;
  Pointer page = 0;
  Pointer neighbour = 0;
  Pointer alias = 0;
  Pointer hole = 0;

 private:
  void Start(Config config);
  void Stop();

  MemoryHandle other_frame_ = 0;
  Function kernel_ = nullptr;
  ChecksumWord* sums_ = nullptr;
  size_t launches_ = 0;
};

ChecksumWord ExpectedChecksum(const unsigned char* bytes, size_t size);

}  // namespace libpager::sim
