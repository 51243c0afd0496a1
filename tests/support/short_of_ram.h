#pragma once

#include "tests/support/page_cache.h"
#include "tests/support/rig.h"

namespace libpager::test {

// Sizes are in layers, which end in the middle of a disk's block.
class ShortOfRamRig : public Rig {
 protected:
  Bytes layer() const { return std::max(page(), 64 * kKiB); }

  TestModel& ModelOf(uint32_t layers, const TestModel::Adjust& adjust = {}) {
    TestModel& model = models_.emplace_back(std::vector(layers, layer() - 1000), adjust);
    sees_the_cache_ = MakeCold(model.path);
    return model;
  }

  pager_options Budgets(Bytes on_device, Bytes in_ram) {
    pager_options options = Options(on_device * layer());
    options.host_budget = in_ram * layer();
    return options;
  }

  bool sees_the_cache() const { return sees_the_cache_; }

  Bytes CachedBytesOfAll() const {
    Bytes bytes = 0;
    for (const TestModel& model : models_) bytes += sees_the_cache_ ? CachedBytes(model.path) : 0;
    return bytes;
  }

  void Overwrite(pager::Vbar& vbar, TestModel& model, uint32_t id, void* stream, char letter) {
    pager::Lease lease = vbar.Pin(id, stream, PAGER_PIN_WRITE);
    Write(stream, lease.Address<char>(id) + id, std::string(5000, letter));
    lease.Unpin();
    model.contents[id].replace(id, 5000, 5000, letter);
  }

 private:
  std::deque<TestModel> models_;
  bool sees_the_cache_ = false;
};

}  // namespace libpager::test
