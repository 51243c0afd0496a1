#include "integrations/ggml/bridge.h"

#include <dlfcn.h>

namespace libpager::ggml {
namespace {

constexpr unsigned kNonBlocking = 1;

void Check(int result, const char* what) {
  if (result != 0)
    throw std::runtime_error(std::string("cannot ") + what + ": error " + std::to_string(result));
}

// A search of the stock back end's library goes on into the runtime that it uses.
void* LibraryOf(const Device& device) {
  if (device.vendor() == Vendor::kCuda) return dlopen("libcuda.so.1", RTLD_NOW);
  Dl_info stock{};
  dladdr(reinterpret_cast<void*>(device.stock()->iface.get_name), &stock);
  return dlopen(stock.dli_fname, RTLD_NOW | RTLD_NOLOAD);
}

}  // namespace

struct Bridge::Driver {
  int (*create)(void** stream, unsigned flags);
  int (*destroy)(void* stream);
  int (*record)(void* event, void* stream);
  int (*wait)(void* stream, void* event, unsigned flags);
};

const Bridge::Driver& Bridge::DriverOf(const Device& device) {
  static const Driver driver = [&] {
    void* const library = LibraryOf(device);
    const auto find = [&]<typename Function>(Function& function, const char* cuda,
                                             const char* hip) {
      const char* name = device.vendor() == Vendor::kCuda ? cuda : hip;
      function = reinterpret_cast<Function>(library != nullptr ? dlsym(library, name) : nullptr);
      if (function == nullptr) throw std::runtime_error(std::string("the driver has no ") + name);
    };
    Driver found{};
    find(found.create, "cuStreamCreate", "hipStreamCreateWithFlags");
    find(found.destroy, "cuStreamDestroy_v2", "hipStreamDestroy");
    find(found.record, "cuEventRecord", "hipEventRecord");
    find(found.wait, "cuStreamWaitEvent", "hipStreamWaitEvent");
    return found;
  }();
  return driver;
}

Bridge::Bridge(const Device& device, ggml_backend_t stock) : stock_(stock) {
  if (device.vendor() == Vendor::kHost) return;
  driver_ = &DriverOf(device);
  event_.reset(ggml_backend_event_new(device.stock()));  // Which makes that device current.
  if (event_ == nullptr)
    throw std::runtime_error("cannot page with a ggml that was built with GGML_CUDA_NO_PEER_COPY");
  Check(driver_->create(&stream_, kNonBlocking), "create a stream");
}

Bridge::~Bridge() {
  if (stream_ != nullptr) driver_->destroy(stream_);
}

// One event does for both, since a wait is for its latest record at the time.
void Bridge::Follow() {
  if (driver_ == nullptr) return;
  ggml_backend_event_record(event_.get(), stock_);
  Check(driver_->wait(stream_, event_->context, 0), "wait for ggml's stream");
}

void Bridge::Lead() {
  if (driver_ == nullptr) return;
  Check(driver_->record(event_->context, stream_), "record an event");
  ggml_backend_event_wait(stock_, event_.get());
}

}  // namespace libpager::ggml
