// Each kind of violation is caught, and its correctly ordered twin is not.
#include "tests/sim/fixture.h"

namespace libpager::sim {
namespace {

// The parameter says whether the test puts in the one ordering that it needs.
class JudgeTest : public SimTest, public testing::WithParamInterface<bool> {
 protected:
  static bool ordered() { return GetParam(); }
  static void ExpectUnlessOrdered(const Offences& offences) {
    EXPECT_EQ(TakeOffences(), ordered() ? Offences{} : offences);
  }
};
INSTANTIATE_TEST_SUITE_P(, JudgeTest, testing::Bool(),
                         [](const auto& test) { return test.param ? "Ordered" : "Unordered"; });

TEST_P(JudgeTest, ReadAfterWrite) {
  EXPECT_OK(Write(a, page));
  if (ordered()) Order(a, b);
  EXPECT_OK(Read(b, page));
  ExpectUnlessOrdered({Offence::kReadAfterWrite});
}

TEST_P(JudgeTest, WriteAfterReadThroughAnAlias) {
  EXPECT_OK(Read(a, page));
  if (ordered()) Order(a, b);
  EXPECT_OK(Write(b, alias));
  ExpectUnlessOrdered({Offence::kWriteAfterRead});
}

TEST_P(JudgeTest, WriteAfterWriteThatThePollingHostOrders) {
  EXPECT_OK(Write(a, page));
  if (ordered()) PollUntilReady(Record(a));
  EXPECT_OK(Write(b, page));
  ExpectUnlessOrdered({Offence::kWriteAfterWrite});
}

TEST_P(JudgeTest, OneSharedByteIsEnough) {
  EXPECT_OK(Read(a, page, 101));
  EXPECT_OK(Write(b, alias + (ordered() ? 101 : 100), 50));
  ExpectUnlessOrdered({Offence::kWriteAfterRead});
}

TEST_P(JudgeTest, EveryReaderMustBeWaitedFor) {
  EXPECT_OK(Read(a, page));
  EXPECT_OK(Read(b, page));
  Order(b, nullptr);
  if (ordered()) Order(a, nullptr);
  EXPECT_OK(Write(nullptr, page));
  ExpectUnlessOrdered({Offence::kWriteAfterRead});
}

TEST_P(JudgeTest, WorkThatHappensToHaveRunStillRaces) {
  EXPECT_OK(Read(a, page));
  EXPECT_TRUE(Drain());
  if (ordered()) Order(a, b);
  EXPECT_OK(Write(b, page));
  ExpectUnlessOrdered({Offence::kWriteAfterRead});
}

TEST_P(JudgeTest, WaitBindsToTheRecordBeforeIt) {
  EventHandle event = Record(a);
  EXPECT_OK(Write(a, page));
  EXPECT_OK(ordered() ? cuEventRecord(event, a) : cuStreamWaitEvent(b, event, 0));
  EXPECT_OK(ordered() ? cuStreamWaitEvent(b, event, 0) : cuEventRecord(event, a));
  EXPECT_OK(Read(b, page));
  ExpectUnlessOrdered({Offence::kReadAfterWrite});
}

TEST_P(JudgeTest, LegacyStreamOrdersOnlyBlockingStreams) {
  StreamHandle stream = nullptr;
  EXPECT_OK(cuStreamCreate(&stream, ordered() ? 0 : kStreamNonBlocking));
  EXPECT_OK(Write(stream, page));
  EXPECT_OK(Read(nullptr, page));
  EXPECT_OK(Write(stream, page));
  ExpectUnlessOrdered({Offence::kReadAfterWrite, Offence::kWriteAfterRead});
}

TEST_P(JudgeTest, PerThreadStreamsMeetOnlyThroughTheLegacyStream) {
  auto* per_thread = reinterpret_cast<StreamHandle>(kPerThreadStream);
  EXPECT_OK(Write(per_thread, page));
  if (ordered()) Record(reinterpret_cast<StreamHandle>(kLegacyStream));
  std::thread([&] {
    EXPECT_OK(cuCtxSetCurrent(context));
    EXPECT_OK(Read(per_thread, page));
  }).join();
  ExpectUnlessOrdered({Offence::kReadAfterWrite});
}

TEST_P(JudgeTest, ReusedStreamHandleOrdersNothing) {
  EXPECT_OK(Read(a, page));
  EventHandle read = Record(a);
  EXPECT_OK(cuStreamDestroy(a));
  StreamHandle again = nullptr;
  EXPECT_OK(cuStreamCreate(&again, kStreamNonBlocking));
  ASSERT_EQ(again, a);
  if (ordered()) {
    EXPECT_OK(cuStreamWaitEvent(again, read, 0));
  }
  EXPECT_OK(Write(again, page));
  ExpectUnlessOrdered({Offence::kWriteAfterRead});
}

TEST_P(JudgeTest, UploadOfWhatADownloadWrites) {
  EXPECT_OK(cuMemcpyDtoHAsync(host, page, kPage, a));
  if (ordered()) Order(a, b);
  EXPECT_OK(Write(b, neighbour));
  EXPECT_TRUE(Drain());
  ExpectUnlessOrdered({Offence::kReadAfterWrite});
}

TEST_P(JudgeTest, StagingBufferReusedByTheCpu) {
  host[7] = 1;
  EXPECT_OK(Write(a, page));
  if (ordered()) PollUntilReady(Record(a));
  host[7] = 2;
  EXPECT_TRUE(Drain());
  unsigned char arrived = 0;
  EXPECT_TRUE(Peek(page + 7, &arrived, 1));
  EXPECT_EQ(arrived, ordered() ? 1 : 2);
  ExpectUnlessOrdered({Offence::kSourceChanged});
}

TEST_P(JudgeTest, UnmapOfTheAliasInUse) {
  EXPECT_OK(Read(a, page));
  EXPECT_OK(cuMemUnmap(ordered() ? alias : page, kPage));
  ExpectUnlessOrdered({Offence::kUnmapInUse});
}

TEST_P(JudgeTest, UnmapNeedsTheHostToKnowNotAStream) {
  EXPECT_OK(Read(a, page));
  Order(a, b);
  if (ordered()) PollUntilReady(Record(b));
  EXPECT_OK(cuMemUnmap(page, kPage));
  ExpectUnlessOrdered({Offence::kUnmapInUse});
}

TEST_P(JudgeTest, ReleaseAndAddressFree) {
  EXPECT_OK(Read(a, page));
  if (ordered()) PollUntilReady(Record(a));
  EXPECT_OK(cuMemUnmap(page, 3 * kPage));
  EXPECT_OK(cuMemRelease(frame));
  EXPECT_OK(cuMemAddressFree(page, 4 * kPage));
  ExpectUnlessOrdered({Offence::kUnmapInUse, Offence::kReleaseInUse, Offence::kAddressFreeInUse});
}

TEST_P(JudgeTest, ReadIntoAnUnmappedPage) {
  if (ordered()) Map(hole, frame);
  const Result expected = ordered() ? kSuccess : kIllegalAddress;
  EXPECT_EQ(Read(a, alias, kPage + 1), expected);
  EXPECT_EQ(cuStreamSynchronize(b), expected);
  ExpectUnlessOrdered({Offence::kIllegalAddress});
}

TEST_P(JudgeTest, EachNewMappingNeedsAccess) {
  EXPECT_OK(cuMemUnmap(page, kPage));
  EXPECT_OK(cuMemMap(page, kPage, 0, frame, 0));
  if (ordered()) {
    EXPECT_OK(cuMemSetAccess(page, kPage, &kReadWrite, 1));
  }
  EXPECT_EQ(Write(a, page), ordered() ? kSuccess : kIllegalAddress);
  ExpectUnlessOrdered({Offence::kIllegalAddress});
}

TEST_P(JudgeTest, DestroyedStreamAndEvent) {
  EventHandle event = Record(a);
  if (!ordered()) {
    EXPECT_OK(cuStreamDestroy(a));
    EXPECT_OK(cuEventDestroy(event));
  }
  const Result expected = ordered() ? kSuccess : kInvalidHandle;
  EXPECT_EQ(Write(a, page), expected);
  EXPECT_EQ(cuEventQuery(event), expected);
  ExpectUnlessOrdered({Offence::kStaleHandle, Offence::kStaleHandle});
}

TEST_P(JudgeTest, RaceIsStillSeenAfterManyStreamsHaveComeAndGone) {
  for (int i = 0; i < 2000; ++i) {
    StreamHandle stream = nullptr;
    EXPECT_OK(cuStreamCreate(&stream, kStreamNonBlocking));
    EXPECT_OK(Read(stream, neighbour + i, 8));
    EXPECT_OK(cuStreamDestroy(stream));
  }
  EXPECT_LT(PendingOperations(), 200U);
  EXPECT_OK(Read(a, page));
  if (ordered()) Order(a, b);
  EXPECT_OK(Write(b, page));
  ExpectUnlessOrdered({Offence::kWriteAfterRead});
}

TEST_F(SimTest, ReportNamesBothStreamsAndAddresses) {
  EXPECT_OK(Read(a, page + 16, 32));
  EXPECT_OK(Write(b, alias, 64));
  const std::vector<Violation> violations = TakeViolations();
  ASSERT_EQ(violations.size(), 1U);
  EXPECT_EQ(violations[0].message,
            "an upload on stream 3 would write 64 bytes at 0x10000000002000 with nothing to order "
            "it after stream 2's read of 32 bytes at 0x10000000000010, in the same device memory");
}

TEST_F(SimTest, SourceCheckCanBeSwitchedOff) {
  Restart({.check_sources = false});
  EXPECT_OK(Write(a, page));
  ++host[0];
  EXPECT_TRUE(Drain());
  EXPECT_EQ(TakeOffences(), Offences{});
}

}  // namespace
}  // namespace libpager::sim
