// What differs between the two test programs: one loads the simulated GPU as its driver, and the
// other whatever real driver the machine has.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "libpager/device/device.h"

namespace libpager::test {

std::vector<std::string> DevicesUnderTest();

// Before and after each test. Returns why the device cannot be tested, or nothing.
std::string PrepareGpu();
void JudgeGpu();

// Holds back what is queued on the stream from now on, until the result is destroyed.
std::shared_ptr<void> HoldGpuStream(Stream stream);

}  // namespace libpager::test
