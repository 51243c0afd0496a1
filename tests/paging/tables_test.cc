// Embedding tables whose rows are read in place although they have been edited.
#include <fstream>

#include "tests/paging/keeping.h"

namespace libpager::test {
namespace {

std::vector<Setting> SettingsWithTables() {
  std::vector<Setting> settings = SettingsUnderTest();
  std::erase_if(settings, [](const Setting& setting) {
    return setting.label != "cuda_direct" && setting.label != "geforce";
  });
  return settings;
}

class Tables : public Keeping {
 protected:
  TestModel WithATable() const {
    return TestModel(std::vector(20, 4 * page()),
                     [](uint32_t id, pager_tensor& tensor, const std::string&) {
                       tensor.flags = id == 0 ? PAGER_TENSOR_TABLE : 0;
                     });
  }

  // Returns whether it was read in place.
  bool LookUp(pager::Vbar& vbar, const TestModel& model, void* stream) {
    const void* on_device = reinterpret_cast<void*>(vbar.get()->vbar->space().AddressOf(0));
    const pager::Lease rows = vbar.Pin(0, stream, PAGER_PIN_ROWS);
    Read(stream, rows.Address(0), model.contents[0], kSlow);
    return rows.Address(0) != on_device;
  }

  // It is on the device after a write.
  void Evict(pager::Vbar& vbar, const TestModel& model) {
    for (int step = 0; step < 2; ++step) {
      for (uint32_t id = 1; id < model.size(); ++id) Use(vbar, model, id, stream_);
    }
  }
};
INSTANTIATE_TEST_SUITE_P(On, Tables, ::testing::ValuesIn(SettingsWithTables()),
                         ::testing::PrintToStringParamName());

TEST_P(Tables, ARepeatableEditReachesTheRows) {
  TestModel model = WithATable();
  pager::Pager pager(Options(16 * page()));
  pager::Vbar vbar(pager, model.model);
  LookUp(vbar, model, stream_);
  Reverse(vbar, model, {0});
  for (int again = 0; again < 2; ++again) {
    EXPECT_FALSE(LookUp(vbar, model, stream_));
    Evict(vbar, model);
  }
}

TEST_P(Tables, EachEditAndARevertReachTheRows) {
  TestModel model = WithATable();
  const std::string original = model.contents[0];
  pager::Pager pager(Options(16 * page()));
  pager::Vbar vbar(pager, model.model);
  void* other = NewStream();
  for (const char letter : {'a', 'b', 'c'}) {
    {
      const pager::Lease lease =
          vbar.PinRanges(std::array{pager_range{0, 5, 3}}, stream_, PAGER_PIN_WRITE);
      Write(stream_, lease.Address<char>(0) + 5, std::string(3, letter));
      model.contents[0].replace(5, 3, 3, letter);
    }
    Evict(vbar, model);
    EXPECT_TRUE(LookUp(vbar, model, other));
  }
  vbar.Revert();
  model.contents[0] = original;
  EXPECT_TRUE(LookUp(vbar, model, other));
  EXPECT_EQ(vbar.Stats().overlay_bytes, 0U);
}

TEST_P(Tables, AnEditedOneOutlivesItsFile) {
  TestModel model = WithATable();
  pager::Pager pager(Options(16 * page()));
  pager::Vbar vbar(pager, model.model);
  Overwrite(vbar, model, 0);
  Evict(vbar, model);
  CheckReads();
  if (!std::ofstream(model.path, std::ios::trunc)) GTEST_SKIP() << "this system refuses the writer";
  EXPECT_TRUE(LookUp(vbar, model, stream_));
}

}  // namespace
}  // namespace libpager::test
