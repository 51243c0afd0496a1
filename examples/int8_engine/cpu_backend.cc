#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend.h"

namespace {

class CpuBackend final : public Backend {
 public:
  CpuBackend(size_t width, size_t batch) : width_(width), output_(width * batch) {}

  std::string device() const override { return "host"; }
  void* stream() const override { return nullptr; }  // The calling thread.

  void SetActivations(const std::vector<int8_t>& activations) override { input_ = activations; }
  std::vector<int8_t> ReadActivations() override { return input_; }

  void Multiply(const int8_t* weights, const float* scales) override {
    for (size_t i = 0; i < output_.size(); ++i) {
      const size_t row = i % width_;
      const int8_t* weight_row = weights + row * width_;
      const int sum = std::inner_product(weight_row, weight_row + width_, &input_[i - row], 0);
      const float scaled = std::rint(static_cast<float>(sum) * scales[row]);
      output_[i] = static_cast<int8_t>(std::clamp(scaled, -127.0F, 127.0F));
    }
    input_.swap(output_);
  }

 private:
  size_t width_;
  std::vector<int8_t> input_;
  std::vector<int8_t> output_;
};

}  // namespace

std::unique_ptr<Backend> MakeCpuBackend(int width, int batch) {
  return std::make_unique<CpuBackend>(width, batch);
}
