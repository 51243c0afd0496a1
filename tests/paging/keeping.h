#pragma once

#include "tests/support/packed_model.h"
#include "tests/support/settle.h"

namespace libpager::test {

inline std::vector<Setting> SettingsThatKeep() {
  std::vector<Setting> settings = SettingsUnderTest();
  std::erase_if(settings, [](const Setting& setting) {
    return setting.label != "cuda_direct" &&
           (kUnderSanitizer || (setting.label != "vgpu" && setting.label != "cuda_plain"));
  });
  return settings;
}

class Keeping : public Contract {
 protected:
  void SetUp() override {
    Contract::SetUp();
    if (!IsSkipped()) stream_ = NewStream();
  }

  Bytes unit() const { return PackableModel::PageFor(page()); }

  // Takes a step, and returns what it added to the running counts.
  pager_stats Step(pager::Vbar& vbar, const TestModel& model) {
    const pager_stats before = vbar.Stats();
    Steps(vbar, model, stream_);
    CheckReads();
    pager_stats step = vbar.Stats();
    step.uploaded_bytes -= before.uploaded_bytes;
    step.staged_bytes -= before.staged_bytes;
    step.disk_bytes -= before.disk_bytes;
    step.decoded_bytes -= before.decoded_bytes;
    return step;
  }

  pager_stats SteadyStep(pager::Vbar& vbar, const TestModel& model) {
    Settle(vbar, [&] { Step(vbar, model); });
    return Step(vbar, model);
  }

  void Overwrite(pager::Vbar& vbar, TestModel& model, uint32_t id) {
    std::ranges::reverse(model.contents[id]);
    const pager::Lease lease = vbar.Pin(id, stream_, PAGER_PIN_WRITE);
    Write(stream_, lease.Address<char>(id), model.contents[id]);
  }

  void* stream_ = nullptr;
};

}  // namespace libpager::test
