#include "tests/paging/faults.h"
#include "tests/paging/linux/file_reads.h"

namespace libpager::test {
namespace {

TEST_F(Faults, EachReadFailsInTurn) {
  TestModel model = Model();
  const sim::Resources idle = sim::Live();
  size_t reported = 0;
  for (uint64_t nth = 1; !HasFailure(); nth = NextToFail(nth)) {
    prefetches_ = nth > 1;  // So that one failure is certain to be a pin's own.
    file_reads.failing_call = file_reads.calls + nth;
    for (const std::string& error : LifeCycle(model, PAGER_NO_PINNING, [] {})) {
      EXPECT_THAT(error, ::testing::HasSubstr("cannot read " + model.path));
      ++reported;
    }
    EXPECT_EQ(sim::Live(), idle);
    if (file_reads.calls < file_reads.failing_call.exchange(0)) break;
  }
  EXPECT_GT(reported, 0U);
}

}  // namespace
}  // namespace libpager::test
