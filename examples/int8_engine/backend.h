#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

// The arithmetic of the engine, which knows nothing of paging. It keeps a batch of int8 activations
// and multiplies it by one square layer after another.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string device() const = 0;
  virtual void* stream() const = 0;

  virtual void SetActivations(const std::vector<int8_t>& activations) = 0;
  // Queues x = requantize(scales * (weights x)). Both pointers are on the device.
  virtual void Multiply(const int8_t* weights, const float* scales) = 0;
  virtual std::vector<int8_t> ReadActivations() = 0;
};

std::unique_ptr<Backend> MakeCpuBackend(int width, int batch);

// Null if there is no GPU.
std::unique_ptr<Backend> MakeCublasBackend(int width, int batch);
