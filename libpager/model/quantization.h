#pragma once

#include <string>

#include "libpager/model/checkpoint.h"
#include "libpager/model/grouping.h"

namespace libpager {

// Names the scheme that each weight of one model is stored in. Models mix schemes, so the tensors
// decide, and the config only tells apart schemes whose tensors look alike.
class QuantizationDetector {
 public:
  QuantizationDetector(const Checkpoint& checkpoint, const Settings& config);

  // Empty for plain numbers. May read a few bytes of data, where ComfyUI keeps the name.
  std::string SchemeOf(const Group& group) const;

 private:
  std::string ComfyScheme(const Group& group) const;
  std::string PackedIntegerScheme(const Group& group) const;
  std::string ScaledScheme(const Group& group) const;

  FileFormat format_;
  std::string method_;     // The config's quant_method.
  Settings comfy_layers_;  // From the metadata.
};

}  // namespace libpager
