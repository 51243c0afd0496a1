#include <gmock/gmock.h>

#include <random>

#include "libpager/base/error.h"
#include "libpager/base/range_set.h"
#include "libpager/base/units.h"

namespace libpager {
namespace {

TEST(RangeSets, AgreeWithASetOfSingleBytes) {
  std::minstd_rand random;
  for (int round = 0; round < 200; ++round) {
    RangeSet set;
    std::string expected(64, ' ');
    for (int change = 0; change < 20; ++change) {
      const Bytes bytes = 1 + random() % 8;
      if (random() % 3 != 0) {
        const uint64_t start = random() % 56;
        set.Add(start, bytes);
        expected.replace(start, bytes, bytes, 'x');
      } else {
        const size_t start = expected.find(std::string(bytes, 'x'));
        ASSERT_EQ(set.FirstFit(bytes).value_or(std::string::npos), start);
        if (start == std::string::npos) continue;
        set.Take(start, bytes);
        expected.replace(start, bytes, bytes, ' ');
      }
      std::string found(64, ' ');
      for (const auto& [start, size] : set) found.replace(start, size, size, 'x');
      ASSERT_EQ(found, expected);
      ASSERT_EQ(set.bytes(), static_cast<Bytes>(std::ranges::count(expected, 'x')));
    }
  }
}

TEST(Sizes, ReadAsPeopleTypeThem) {
  for (const char* text :
       {"8GiB", "8g", "8G", " 8 gib ", "8Gi", "8192m", "8589934592", "0.0078125t"}) {
    EXPECT_EQ(ParseSize(text), 8 * kGiB) << text;
  }
  EXPECT_EQ(ParseSize("7.5 GB"), 7'500'000'000U);
  EXPECT_EQ(ParseSize("0.3GB"), 300'000'000U);
  EXPECT_EQ(ParseSize("512B"), 512U);
  EXPECT_EQ(ParseSize("50%", 1001), 500U);
  EXPECT_EQ(ParseSize("12.5 %", 16'060'522'496), 2'007'565'312U);
}

TEST(Sizes, ThatAreNoneAreRefused) {
  for (const char* text :
       {"", "g", "-1g", "7,5GB", "8 gigs", "nan", "inf", "1e30", "0x10", "50%"}) {
    EXPECT_THROW(ParseSize(text), Error) << text;
  }
}

TEST(Budgets, NeedAUnitAndAreZeroOnlyWhereThatIsAllowed) {
  EXPECT_EQ(ParseBudget("50%", kGiB), kGiB / 2);
  EXPECT_THROW(ParseBudget("0"), Error);
  EXPECT_EQ(ParseBudget("0", 0, /*may_be_zero=*/true), 0U);
  EXPECT_THROW(ParseBudget("8", 0, /*may_be_zero=*/true), Error);
}

TEST(Sizes, PrintForPeopleAndForTypingBack) {
  EXPECT_EQ(FormatSize(1023), "1023 B");
  EXPECT_EQ(FormatSize(5 * kGiB / 4), "1.25 GiB");
  EXPECT_EQ(FormatSizeAtLeast(1'050'673'153), "1003MiB");
  EXPECT_EQ(FormatSizeAtLeast(4097), "5KiB");
}

TEST(Durations, ReadAndPrint) {
  EXPECT_DOUBLE_EQ(ParseDuration("100ms").count(), 0.1);
  EXPECT_DOUBLE_EQ(ParseDuration("1.5").count(), 1.5);
  EXPECT_DOUBLE_EQ(ParseDuration("2 min").count(), 120);
  EXPECT_THROW(ParseDuration("2m"), Error);
  EXPECT_EQ(FormatDuration(Seconds(0.1304)), "130 ms");
  EXPECT_EQ(FormatDuration(Seconds(0.99999)), "1 s");
}

TEST(Rates, AreReadAsPeopleTypeThem) {
  for (const char* text :
       {"25GB/s", " 25 GB / s ", "25GBps", "25GB", "25000MB/s", "25e9", "25000000000.0"}) {
    EXPECT_EQ(ParseRate(text), 25e9) << text;
  }
  EXPECT_EQ(ParseRate("25 GiB/s"), 25.0 * kGiB);
}

TEST(Rates, ThatCouldMeanSomethingElseAreRefused) {
  for (const char* text : {"25", "25G", "25g/s", "25Gb/s", "25gb/s", "25Gbps", "25Gbit/s",
                           "2,5GB/s", "50%", "0", "-1GB/s", "nan", "/s", ""}) {
    EXPECT_THROW(ParseRate(text), Error) << text;
  }
}

TEST(Printable, KeepsTextAndEscapesWhatATerminalWouldObey) {
  EXPECT_EQ(Printable("größe.重み"), "größe.重み");
  EXPECT_EQ(Printable("a\n\033[2J\xc2\x9b"), R"(a\x0a\x1b[2J\xc2\x9b)");
  EXPECT_EQ(Printable("\xff\xe0\x80\x80\xe4"), R"(\xff\xe0\x80\x80\xe4)");
}

}  // namespace
}  // namespace libpager
