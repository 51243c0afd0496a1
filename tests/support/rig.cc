#include "tests/support/rig.h"

#include <cstring>
#include <future>

#include "libpager/base/error.h"
#include "libpager/device/host_device.h"
#include "tools/pagerctl/random.h"

namespace libpager::test {
namespace {

constexpr size_t kReadSlots = 1024;

Stream StreamOf(void* handle) { return Stream{reinterpret_cast<uintptr_t>(handle)}; }

}  // namespace

INSTANTIATE_TEST_SUITE_P(On, Contract, ::testing::ValuesIn(SettingsUnderTest()),
                         ::testing::PrintToStringParamName());

TestModel::TestModel(const std::vector<Bytes>& sizes, const Adjust& adjust, char mask) {
  static std::atomic<uint64_t> models;
  Random random(++models);
  std::string file(8, 'h');  // As after a header.
  for (const Bytes size : sizes) {
    std::string& content = contents.emplace_back(size, '\0');
    FillRandom(random, std::as_writable_bytes(std::span(content)), static_cast<uint8_t>(mask));
    file += content;
  }
  path = folder.Write("model.bin", file);
  for (uint32_t id = 0; id < size(); bytes += sizes[id++]) {
    const std::string name = Format("w{}", id);
    pager_tensor tensor{
        .name = name.c_str(), .bytes = sizes[id], .path = path.c_str(), .offset = 8 + bytes};
    if (adjust) adjust(id, tensor, contents[id]);
    model.Add(tensor);
  }
}

void Rig::Start(const Setting& setting) {
  if (const std::string absence = PrepareGpu(setting); !absence.empty()) GTEST_SKIP() << absence;
  Open((setting_ = setting).device);
}

void Rig::Open(const std::string& device) {
  device_ = OpenDevice({.device = device, .memory_path = setting_.forced}, log_);
  consumer_.emplace(link_.emplace(*device_, log_, libpager::Options{}), kReadSlots);
}

void Rig::Stop() {
  reads_.clear();
  buffers_.clear();
  streams_.clear();
  consumer_.reset();
  link_.reset();
  device_.reset();
}

void Rig::TearDown() {
  if (device_ != nullptr) CheckReads();
  Stop();
  JudgeGpu();
}

pager_options Rig::Options(Bytes budget) {
  return {.struct_size = sizeof(pager_options),
          .device = device_->info().name.c_str(),
          .budget = budget,
          .pinning_budget = setting_.staged ? PAGER_NO_PINNING : kGiB,
          .log =
              [](void* user, pager_log_level level, const char* message) {
                Rig& rig = *static_cast<Rig*>(user);
                const std::lock_guard lock(rig.log_mutex_);
                rig.logged_.emplace_back(level, message);
              },
          .log_user = this,
          .memory_path = setting_.forced ? NameOf(*setting_.forced) : nullptr};
}

std::vector<std::string> Rig::Logged(pager_log_level lowest) {
  const std::lock_guard lock(log_mutex_);
  std::vector<std::string> messages;
  for (const auto& [level, message] : std::exchange(logged_, {})) {
    if (level >= lowest) messages.push_back(message);
  }
  return messages;
}

TestModel Rig::Layers(uint32_t count, Bytes pages_each) const {
  return TestModel(std::vector(count, pages_each * page()));
}

void* Rig::NewStream() {
  const std::lock_guard lock(mutex_);
  return reinterpret_cast<void*>(streams_.emplace_back(*device_).get());
}

void Rig::DestroyStream(void* stream) {
  const std::lock_guard lock(mutex_);
  streams_.remove_if([&](const OwnedStream& owned) { return owned.get() == StreamOf(stream); });
}

std::shared_ptr<void> Rig::Hold(void* stream) {
  if (auto gate = on_host() ? nullptr : HoldGpuStream(StreamOf(stream))) return gate;
  auto opened = std::make_shared<std::promise<void>>();
  device_->Call(StreamOf(stream), [future = opened->get_future().share()] {
    EXPECT_EQ(future.wait_for(std::chrono::seconds(10)), std::future_status::ready)
        << "the test waited for work that it was holding back";
  });
  return opened;
}

void Rig::Finish(void* stream) { link_->Wait(*link_->events().Record(StreamOf(stream))); }

void Rig::Read(void* stream, const void* address, std::string_view expected, Seconds delay) {
  ExpectChecksum(stream, reinterpret_cast<Address>(address), expected.size(),
                 Checksum(reinterpret_cast<const std::byte*>(expected.data()), expected.size()),
                 delay);
}

void Rig::ExpectChecksum(void* stream, Address address, Bytes bytes, ChecksumWord expected,
                         Seconds delay) {
  const std::lock_guard lock(mutex_);
  if (reads_.size() == kReadSlots) CheckReadsLocked();
  consumer_->Read(StreamOf(stream), reads_.size(), address, bytes, {.delay = delay});
  reads_.push_back({link_->events().Record(StreamOf(stream)), expected});
}

void Rig::CheckReads() {
  const std::lock_guard lock(mutex_);
  CheckReadsLocked();
}

void Rig::CheckReadsLocked() {
  const std::vector<PendingRead> reads = std::exchange(reads_, {});
  size_t wrong = 0;
  for (size_t slot = 0; slot < reads.size(); ++slot) {
    link_->Wait(*reads[slot].done);
    wrong += consumer_->Result(slot) != reads[slot].expected ? 1 : 0;
  }
  EXPECT_EQ(wrong, 0U) << "of " << reads.size() << " reads saw wrong bytes";
}

void Rig::Write(void* stream, void* address, std::string_view content) {
  const std::lock_guard lock(mutex_);
  std::byte* pinned = buffers_.emplace_back(*link_, content.size()).data();
  std::memcpy(pinned, content.data(), content.size());
  device_->Upload(StreamOf(stream), reinterpret_cast<Address>(address), pinned, content.size());
}

Reversal& Rig::Reverse(pager::Vbar& vbar, TestModel& model, const std::vector<uint32_t>& tensors) {
  std::vector<std::pair<ChecksumWord, std::span<const std::byte>>> changes;
  for (const uint32_t id : tensors) {
    const auto content = std::as_writable_bytes(std::span(model.contents[id]));
    const ChecksumWord before = Checksum(content.data(), content.size());
    std::ranges::reverse(content);
    std::byte* after = buffers_.emplace_back(*link_, content.size()).data();
    std::ranges::copy(content, after);
    changes.emplace_back(before, std::span(after, content.size()));
  }
  Reversal& reversal = reversals_.emplace_back();
  reversal.apply = [this, changes](void* const* addresses, void* given) {
    void* stream = given == PAGER_NO_STREAM ? nullptr : given;
    for (const auto& [before, after] : changes) {
      const auto address = reinterpret_cast<Address>(*addresses++);
      ExpectChecksum(stream, address, after.size(), before);
      device_->Upload(StreamOf(stream), address, after.data(), after.size());
    }
    if (given == PAGER_NO_STREAM) Finish(stream);
  };
  const auto edit = [](void* user, void* const* addresses, void* stream) {
    Reversal& it = *static_cast<Reversal*>(user);
    ++it.calls;
    it.apply(addresses, stream);
    return it.then() ? 0 : 1;
  };
  vbar.SetEdit(tensors, edit, &reversal);
  return reversal;
}

std::string Rig::CopyBack(void* stream, const void* address, Bytes bytes) {
  if (bytes == 0) return {};
  const PinnedBuffer pinned(*link_, bytes);
  device_->Download(StreamOf(stream), pinned.data(), reinterpret_cast<Address>(address), bytes);
  Finish(stream);
  return {reinterpret_cast<const char*>(pinned.data()), bytes};
}

void Rig::ExpectSteady(const pager_stats& before, const pager_stats& after, Bytes steps) const {
  const Bytes uploaded = after.uploaded_bytes - before.uploaded_bytes;
  const Bytes planned = steps * after.streamed_bytes_per_step;
  // More or less of the ring may be filled ahead.
  EXPECT_LE(std::max(uploaded, planned) - std::min(uploaded, planned), after.ring_bytes);
  if (path() == MemoryPath::kUnaliased) return;
  EXPECT_EQ(after.mapping_calls, before.mapping_calls);
  EXPECT_EQ(after.demand_fills, before.demand_fills);
}

void Rig::Use(pager::Vbar& vbar, const TestModel& model, uint32_t weight, void* stream,
              Seconds delay) {
  pager::Lease lease = vbar.Pin(weight, stream);
  Read(stream, lease.Address(weight), model.contents[weight], delay);
  lease.Unpin();
}

void Rig::Steps(pager::Vbar& vbar, const TestModel& model, void* stream, int count, Seconds delay) {
  for (uint32_t use = 0; use < count * model.size(); ++use) {
    Use(vbar, model, use % model.size(), stream, delay);
  }
}

std::pair<pager_status, std::string> Outcome(const std::function<void()>& call) {
  try {
    call();
  } catch (const pager::Error& error) {
    return {error.status(), error.what()};
  } catch (const Error& error) {
    return {error.status(), error.what()};
  }
  return {PAGER_OK, ""};
}

}  // namespace libpager::test
