// The C ABI's own rules: arguments, struct versions, and declared models.
#include <cstring>

#include "tests/support/rig.h"

namespace libpager::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(Abi, NullArgumentsAreErrorsAndNullHandlesClose) {
  pager_stats stats{.struct_size = sizeof stats};
  pager_lease* lease = nullptr;
  EXPECT_EQ(pager_create(nullptr, nullptr), PAGER_ERROR_INVALID_ARGUMENT);
  EXPECT_EQ(pager_model_open(nullptr, nullptr), PAGER_ERROR_INVALID_ARGUMENT);
  EXPECT_EQ(pager_pin(nullptr, nullptr, 0, nullptr, 0, &lease), PAGER_ERROR_INVALID_ARGUMENT);
  EXPECT_EQ(pager_get_stats(nullptr, &stats), PAGER_ERROR_INVALID_ARGUMENT);
  EXPECT_STREQ(pager_error_message(), "`pager` is NULL");
  EXPECT_EQ(pager_unpin(nullptr), PAGER_OK);
  EXPECT_EQ(pager_vbar_close(nullptr), PAGER_OK);
  EXPECT_EQ(pager_destroy(nullptr), PAGER_OK);
}

TEST(Abi, OlderAndNewerStructsWork) {
  pager_options older;
  std::memset(&older, 0xee, sizeof older);
  older.struct_size = offsetof(pager_options, pinning_budget);
  older.device = "host";
  older.budget = kMiB;
  pager_t* pager = nullptr;
  ASSERT_EQ(pager_create(&older, &pager), PAGER_OK);

  pager_stats short_stats{.struct_size = offsetof(pager_stats, device_bytes), .device_bytes = 99};
  ASSERT_EQ(pager_get_stats(pager, &short_stats), PAGER_OK);
  EXPECT_EQ(short_stats.budget_bytes, kMiB);
  EXPECT_EQ(short_stats.device_bytes, 99U);
  short_stats.struct_size = 0;
  EXPECT_EQ(pager_get_stats(pager, &short_stats), PAGER_ERROR_INVALID_ARGUMENT);
  ASSERT_EQ(pager_destroy(pager), PAGER_OK);

  struct {
    pager_options options;
    uint64_t added_later;
  } newer{{.struct_size = sizeof newer, .device = "host", .budget = kMiB}, 1};
  EXPECT_EQ(pager_create(&newer.options, &pager), PAGER_ERROR_UNSUPPORTED);
  newer.added_later = 0;
  ASSERT_EQ(pager_create(&newer.options, &pager), PAGER_OK);
  ASSERT_EQ(pager_destroy(pager), PAGER_OK);
}

TEST(Abi, DeclaredTensorsReadBackInTheirWeights) {
  pager::Model model;
  const std::array<int64_t, 2> shape{2, 3};
  const char* data = "abcdef";
  model.Add({.name = "a.weight",
             .weight_name = "a",
             .dtype = "I8",
             .shape = shape.data(),
             .rank = 2,
             .bytes = 6,
             .memory = data});
  model.Add({.name = "b", .flags = PAGER_TENSOR_TABLE, .bytes = 2, .memory = data});
  model.Add({.name = "a.scale", .weight_name = "a", .bytes = 4, .memory = data});
  EXPECT_EQ(model.Info().bytes, 12U);
  EXPECT_EQ(model.Find("a.scale").weight, 0U);
  const pager_weight weight = model.Weight(0);
  EXPECT_THAT(std::vector(weight.tensors, weight.tensors + weight.tensor_count), ElementsAre(0, 2));
  EXPECT_EQ(model.Weight(1).flags, PAGER_TENSOR_TABLE);
  EXPECT_STREQ(model.Tensor(0).dtype, "I8");
  EXPECT_EQ(model.Tensor(0).shape[1], 3);
  EXPECT_EQ(model.Tensor(2).memory, data);
  EXPECT_FAILS(model.Tensor(3), PAGER_ERROR_INVALID_ARGUMENT, "no tensor 3");
  EXPECT_FAILS(model.Find("c"), PAGER_ERROR_NOT_FOUND, "'c'");
}

TEST(Abi, ABadDeclarationChangesNothing) {
  TestModel test({10});
  pager::Model& model = test.model;
  const char* path = test.path.c_str();
  constexpr pager_status kInvalid = PAGER_ERROR_INVALID_ARGUMENT;
  EXPECT_FAILS(model.Add({.name = "w0", .bytes = 1, .path = path}), kInvalid, "twice");
  EXPECT_FAILS(model.Add({.name = "x", .bytes = 1}), kInvalid, "exactly one");
  EXPECT_FAILS(model.Add({.name = "x", .bytes = 1, .path = path, .memory = path}), kInvalid,
               "exactly one");
  EXPECT_FAILS(model.Add({.name = "x", .bytes = 1, .alignment = 48, .path = path}), kInvalid,
               "power of two");
  EXPECT_FAILS(model.Add({.name = "x", .bytes = ~0ULL, .memory = path}), kInvalid, "64 TiB");
  EXPECT_FAILS(model.Add({.name = "x", .bytes = 2, .path = path, .offset = 17}),
               PAGER_ERROR_BAD_FILE, "truncated");
  EXPECT_FAILS(model.Add({.name = "x", .bytes = 1, .path = "/no/such"}), PAGER_ERROR_NOT_FOUND,
               "/no/such");
  EXPECT_FAILS(model.SetOrder(std::array{0U, 1U}), kInvalid, "weight 1");
  EXPECT_EQ(model.Info().tensor_count, 1U);
  EXPECT_EQ(model.Info().weight_count, 1U);
}

TEST_F(Simulated, AVbarKeepsTheModelAsItWasOpened) {
  TestModel test = Layers(2, 1);
  pager::Pager pager(Options(page()));
  pager::Vbar vbar(pager, test.model);
  test.model.Add({.name = "later", .bytes = 1, .memory = "x"});
  test.model = pager::Model();
  Steps(vbar, test, NewStream());
  EXPECT_FAILS(vbar.Pin(2), PAGER_ERROR_INVALID_ARGUMENT, "no weight 2");
  EXPECT_FAILS(vbar.Pin(0, nullptr, 64), PAGER_ERROR_UNSUPPORTED, "flags");
}

TEST_F(Simulated, ADeclaredOrderIsPrefetchedFromTheFirstStep) {
  TestModel test = Layers(12, 1);
  const std::array<uint32_t, 13> order{11, 3, 7, 1, 9, 5, 0, 10, 2, 8, 4, 6, 11};
  test.model.SetOrder(order);
  pager::Pager pager(Options(8 * page()));
  pager::Vbar vbar(pager, test.model);
  void* stream = NewStream();
  for (size_t use = 0; use < 2 * order.size(); ++use)
    Use(vbar, test, order[use % order.size()], stream);
  EXPECT_EQ(pager.Stats().demand_fills, 0U);
}

TEST_F(Simulated, EmptyModelsAndEmptyPinsAreFine) {
  pager::Pager pager(Options(page()));
  pager::Vbar vbar(pager, pager::Model());
  for (int pin = 0; pin < 20; ++pin) vbar.Pin(std::span<const uint32_t>()).Unpin();
  EXPECT_EQ(pager.Stats().peak_device_bytes, 0U);
}

TEST(Abi, TheHostDeviceRefusesAGpuStream) {
  const TestModel test({10});
  pager::Pager pager({.device = "host", .budget = kMiB});
  pager::Vbar vbar(pager, test.model);
  int stream = 0;
  EXPECT_FAILS(vbar.Pin(0, &stream), PAGER_ERROR_INVALID_ARGUMENT, "must be NULL");
  EXPECT_EQ(std::string(vbar.Pin(0).Address<const char>(0), 10), test.contents[0]);
}

}  // namespace
}  // namespace libpager::test
