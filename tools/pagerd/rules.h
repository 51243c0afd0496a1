#pragma once

#include <optional>
#include <string>
#include <vector>

#include "libpager/base/units.h"

namespace libpager {

// What the operator's file says of one client.
struct Terms {
  Bytes limit;
  Bytes guaranteed = 0;
  std::optional<int32_t> priority;  // Its default, and the highest that it may have.
  bool may_share = true;
};

class Rules {
 public:
  Rules() = default;
  // Throws, naming the file and the key, if anything in it is unknown or malformed.
  explicit Rules(const std::string& path);

  Seconds idle_after() const { return idle_after_; }
  // A percentage is of the device.
  Terms TermsFor(const std::string& name, uint32_t user, Bytes device_total) const;

 private:
  struct Rule {
    std::string name = "*";
    std::optional<uint32_t> user;
    std::string limit;
    std::string minimum;
    std::optional<int32_t> priority;
    bool may_share = true;
  };

  void Read(std::string_view text, const std::string& path);

  Seconds idle_after_{1};
  std::vector<Rule> rules_;
};

// By name or number. They throw PAGER_ERROR_INVALID_ARGUMENT.
uint32_t FindUser(const std::string& name);
uint32_t FindGroup(const std::string& name);

}  // namespace libpager
