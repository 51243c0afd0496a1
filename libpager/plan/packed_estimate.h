// How small pages would pack, going by their tensors' types alone.
#pragma once

#include <string>

#include "libpager/plan/packed_plan.h"

namespace libpager {

// What the encoder would find in weights that are like those of trained models.
PackedSizes EstimatePackedSizes(const Manifest& manifest, const Layout& layout, Bytes granularity);

// The ratios that it goes by, for people.
std::string DescribePackedRatios();

}  // namespace libpager
