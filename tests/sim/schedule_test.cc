// When queued work runs, and how a test controls that.
#include <algorithm>
#include <set>

#include "tests/sim/fixture.h"

namespace libpager::sim {
namespace {

class ScheduleTest : public SimTest {
 protected:
  // The order in which the steps of two independent streams run.
  std::string Interleaving(uint64_t seed) {
    Restart({.seed = seed});
    std::string order;
    for (int step = 0; step < 8; ++step) {
      EXPECT_OK(
          cuLaunchHostFunc(a, [](void* to) { *static_cast<std::string*>(to) += 'a'; }, &order));
      EXPECT_OK(
          cuLaunchHostFunc(b, [](void* to) { *static_cast<std::string*>(to) += 'b'; }, &order));
    }
    EXPECT_OK(cuCtxSynchronize());
    return order;
  }
};

TEST_F(ScheduleTest, SeedDecidesTheOrder) {
  std::set<std::string> orders;
  for (uint64_t seed = 0; seed < 10; ++seed) {
    const std::string order = Interleaving(seed);
    EXPECT_EQ(order.size(), 16U);
    EXPECT_EQ(Interleaving(seed), order);
    orders.insert(order);
  }
  EXPECT_GT(orders.size(), 5U);
}

TEST_F(ScheduleTest, PendingEventIsNotReadyForAFewPolls) {
  std::set<int> polls;
  for (int i = 0; i < 200; ++i) {
    EXPECT_OK(Write(a, page, 8));
    polls.insert(PollUntilReady(Record(a)));
  }
  EXPECT_EQ(polls, (std::set{0, 1, 2, 3, 4, 5, 6}));
}

TEST_F(ScheduleTest, PollRunsOnlyWhatTheEventDependsOn) {
  EXPECT_OK(Write(a, page));
  Order(a, b);
  EXPECT_OK(Read(b, page));
  EventHandle read = Record(b);
  EXPECT_OK(Read(a, neighbour));
  EXPECT_OK(Read(b, neighbour));
  EXPECT_EQ(PendingOperations(), 4U);
  PollUntilReady(read);
  EXPECT_EQ(PendingOperations(), 2U);
}

TEST_F(ScheduleTest, EventThatWasNeverRecordedIsComplete) {
  EventHandle event = nullptr;
  EXPECT_OK(cuEventCreate(&event, 0));
  EXPECT_OK(Write(a, page));
  EXPECT_OK(cuEventQuery(event));
}

TEST_F(ScheduleTest, DestroyedStreamStillDoesItsWork) {
  EXPECT_OK(Write(a, page));
  EXPECT_OK(Read(a, alias));
  EventHandle done = Record(a);
  EXPECT_OK(cuStreamDestroy(a));
  PollUntilReady(done);
  EXPECT_EQ(Sum(), ExpectedChecksum(host, kPage));
}

TEST_F(ScheduleTest, QueuesStayBounded) {
  for (int i = 0; i < 6000; ++i) EXPECT_OK(Write(a, page, 8));
  EXPECT_EQ(PendingOperations(), 4096U);
}

TEST_F(ScheduleTest, VirtualTimeFollowsTheLongestPath) {
  EXPECT_OK(Read(a, page, 8, 1000));
  EXPECT_OK(Read(b, page, 8, 300));
  Order(a, b);
  EXPECT_OK(Read(b, page, 8, 20));
  EXPECT_OK(cuStreamSynchronize(b));
  EXPECT_EQ(VirtualNanoseconds(), 1020U);
}

TEST_F(ScheduleTest, GateHoldsItsStreamAndThoseThatWaitForIt) {
  Gate gate(a);
  EXPECT_OK(Read(a, page));
  Order(a, b);
  EXPECT_OK(Write(b, page));
  EventHandle written = Record(b);
  EXPECT_FALSE(Drain());

  std::thread poller([&] { PollUntilReady(written); });
  EXPECT_TRUE(AwaitBlockedPolls(50));
  EXPECT_EQ(PendingOperations(), 3U);
  gate.Open();
  poller.join();
  EXPECT_EQ(PendingOperations(), 0U);
}

TEST_F(ScheduleTest, StallHoldsCopiesButNotKernels) {
  StallCopies();
  EXPECT_OK(Write(a, page));
  EXPECT_OK(Read(b, neighbour));
  EXPECT_OK(cuStreamSynchronize(b));
  for (int i = 0; i < 20; ++i) EXPECT_EQ(cuStreamQuery(a), kNotReady);
  EXPECT_EQ(BlockedPolls(), 20U);
  ReleaseCopies();
  EXPECT_OK(cuStreamSynchronize(a));
}

TEST_F(ScheduleTest, FreeingPinnedMemoryWaitsForTheDevice) {
  Gate gate(a);
  std::thread freer([&] {
    EXPECT_OK(cuCtxSetCurrent(context));
    EXPECT_OK(cuMemFreeHost(host));
    EXPECT_EQ(PendingOperations(), 0U);
    EXPECT_EQ(DeviceWideWaits(), 1U);
  });
  EXPECT_TRUE(AwaitBlockedPolls());
  gate.Open();
  freer.join();
  EXPECT_EQ(DeviceWideWaits(), 0U);
}

TEST_F(ScheduleTest, StickyErrorEndsAWait) {
  const Gate gate(a);
  std::thread waiter([&] { EXPECT_EQ(cuStreamSynchronize(a), kLaunchFailed); });
  EXPECT_TRUE(AwaitBlockedPolls());
  InjectStickyError(kLaunchFailed);
  waiter.join();
}

TEST_F(ScheduleTest, HostFunctionMayNotCallTheDriver) {
  Result inside = kSuccess;
  EXPECT_OK(cuLaunchHostFunc(a, [](void* to) { *static_cast<Result*>(to) = cuInit(0); }, &inside));
  EXPECT_OK(cuEventSynchronize(Record(a)));
  EXPECT_EQ(inside, kNotPermitted);
}

TEST_F(ScheduleTest, ThreadsShareTheDevice) {
  std::vector<std::thread> threads;
  threads.reserve(4);
  for (size_t slice = 0; slice < 4; ++slice) {
    threads.emplace_back([&, offset = slice * 64] {
      EXPECT_OK(cuCtxSetCurrent(context));
      unsigned char* back = host + kPage + offset;
      for (int round = 0; round < 200; ++round) {
        StreamHandle stream = nullptr;
        EXPECT_OK(cuStreamCreate(&stream, 0));
        std::fill_n(host + offset, 64, round);
        EXPECT_OK(cuMemcpyHtoDAsync(page + offset, host + offset, 64, stream));
        EXPECT_OK(cuLaunchHostFunc(stream, [](void*) { std::this_thread::yield(); }, nullptr));
        Order(stream, nullptr);
        EXPECT_OK(cuStreamDestroy(stream));
        EXPECT_OK(cuMemcpyDtoHAsync(back, alias + offset, 64, nullptr));
        EXPECT_OK(cuEventSynchronize(Record(nullptr)));
        EXPECT_EQ(Bytes(back, back + 64), Bytes(64, round));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

}  // namespace
}  // namespace libpager::sim
