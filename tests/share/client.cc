// A program that pages a model on the host device, for tests of the daemon.
//
//     client MODEL [BUDGET]
//
// It does what each line of its input says, and answers with a line: "ok", its device bytes, its
// budget and its uploaded bytes; or "error" and the message. A wrong byte ends it with status 3.
#include <unistd.h>
#include <atomic>
#include <cstring>
#include <fstream>
#include <iostream>
#include <mutex>
#include <numeric>
#include <optional>
#include <sstream>
#include <thread>

#include "pager/pager.hpp"

namespace {

class Engine {
 public:
  Engine(const char* path, uint64_t budget)
      : model_(path), pager_({.device = "host", .budget = budget}) {
    file_ = (std::ostringstream() << std::ifstream(path).rdbuf()).str();
  }
  ~Engine() {
    StopRunning();
    for (void* allocation : allocations_) pager_.Free(allocation, nullptr);
  }

  void Do(const std::string& verb, uint64_t number) {
    if (verb == "open") vbar_.emplace(pager_, model_);
    if (verb == "step") Step(std::max<uint64_t>(number, 1));
    if (verb == "hold") held_ = Pin(0, number);
    if (verb == "scribble") Scribble(number);
    if (verb == "drop") held_.reset();
    if (verb == "allocate") allocations_.push_back(pager_.Allocate(number, nullptr));
    if (verb == "stop") StopRunning();
    if (verb == "run") {
      is_running_ = true;
      runner_ = std::thread([this] {
        while (is_running_) {
          Step(1);
          std::this_thread::sleep_for(std::chrono::milliseconds(30));  // To spare the test's cores.
        }
      });
    }
    if (verb == "fork" && fork() == 0) {
      std::cin.ignore();  // The child keeps every descriptor until the input ends.
      _exit(0);
    }
  }

  pager_stats Stats() const { return pager_.Stats(); }

 private:
  pager::Lease Pin(uint32_t first, uint64_t count) {
    std::vector<uint32_t> weights(std::min<uint64_t>(count, model_.Info().weight_count - first));
    std::iota(weights.begin(), weights.end(), first);
    pager::Lease lease = vbar_->Pin(weights);
    for (const uint32_t weight : weights) {
      const pager_weight info = model_.Weight(weight);
      for (const uint32_t id : std::span(info.tensors, info.tensor_count)) {
        const pager_tensor tensor = model_.Tensor(id);
        if (std::memcmp(lease.Address<char>(id), &file_[tensor.offset], tensor.bytes) != 0)
          _exit(3);
      }
    }
    return lease;
  }

  // As a faulty kernel does, under a lease that is only to read.
  void Scribble(uint32_t weight) {
    const pager::Lease lease = Pin(weight, 1);
    char* byte = lease.Address<char>(model_.Weight(weight).tensors[0]);
    *byte = static_cast<char>(~*byte);
  }

  void Step(uint64_t at_once) {
    const std::lock_guard lock(stepping_);
    for (uint32_t first = 0; first < model_.Info().weight_count; first += at_once)
      Pin(first, at_once).Unpin();
  }

  void StopRunning() {
    is_running_ = false;
    if (runner_.joinable()) runner_.join();
  }

  std::string file_;
  pager::Model model_;
  pager::Pager pager_;
  std::optional<pager::Vbar> vbar_;
  std::optional<pager::Lease> held_;
  std::vector<void*> allocations_;
  std::mutex stepping_;
  std::atomic<bool> is_running_ = false;
  std::thread runner_;
};

}  // namespace

int main(int argc, char** argv) {
  std::optional<Engine> engine;
  for (std::string line; std::getline(std::cin, line);) {
    try {
      std::string verb;
      uint64_t number = 0;
      std::istringstream(line) >> verb >> number;
      if (!engine) engine.emplace(argv[1], pager::ParseSize(argc > 2 ? argv[2] : "1GiB"));
      engine->Do(verb, number);
      const pager_stats stats = engine->Stats();
      std::cout << "ok " << stats.device_bytes << ' ' << stats.budget_bytes << ' '
                << stats.uploaded_bytes << '\n';
    } catch (const pager::Error& error) {
      std::cout << "error " << error.what() << '\n';
    }
    std::cout.flush();
  }
}
