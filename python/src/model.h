#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "python/src/status.h"

namespace libpager::python {

// A pager_model: read from files, or declared tensor by tensor.
class Model {
 public:
  Model();
  explicit Model(const nb::bytes& path);

  // Declares a tensor at `offset` in the file at `path`. Returns the numbers of the tensor and of
  // its weight. One that `continues` is a further piece of the array that the last began.
  std::pair<uint32_t, uint32_t> AddTensor(const std::string& name, const std::string& weight,
                                          const std::string& dtype,
                                          const std::vector<int64_t>& shape, uint64_t bytes,
                                          const nb::bytes& path, uint64_t offset, uint32_t flags,
                                          bool continues);

  // One tuple of (name, dtype, shape, bytes, weight, path, offset) for each tensor.
  nb::list Tensors() const;

  // One of (path, offset, bytes, tensor, weight, flags), weight by weight, by their numbers.
  nb::list Places() const;

  nb::list Warnings() const;
  void CheckFiles() const;

  // Of each array of several pieces, by its first tensor: where all but the last end.
  using Ends = std::unordered_map<uint32_t, std::vector<uint64_t>>;
  const Ends& ends() const { return ends_; }

  pager_model_info Info() const;
  const pager_model* get() const { return model_.get(); }

 private:
  std::unique_ptr<pager_model, decltype(&pager_model_destroy)> model_{nullptr, pager_model_destroy};
  Ends ends_;
  uint32_t array_ = 0;  // The latest, and its size so far.
  uint64_t array_bytes_ = 0;
};

}  // namespace libpager::python
