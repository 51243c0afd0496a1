// What a paged step is measured against. None of it goes through the pager.
#pragma once

#include <vector>

#include "libpager/model/manifest.h"
#include "libpager/source/link.h"

namespace libpager {

// Plain device memory.
class Scratch {
 public:
  Scratch(Device& device, Bytes bytes);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  Address address() const { return address_; }
  Bytes bytes() const { return bytes_; }

 private:
  Device& device_;
  Bytes bytes_;
  Address address_;
  Memory memory_{};
};

// Spins until the work on `stream` has finished, since a nap would count as part of its time.
void Finish(Link& link, Stream stream);

// The bytes a second of the fastest way onto the device: from pinned memory or from a registered
// mapping of the model's file; on the host device, threads that read the model.
double MeasureLinkRate(Link& link, const Manifest& manifest, const Scratch& scratch);

Seconds Median(std::vector<Seconds> times);

}  // namespace libpager
