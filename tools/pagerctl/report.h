// Prints each command's result to stdout, for people or as one JSON object.
#pragma once

#include "tools/pagerctl/run.h"
#include "tools/pagerctl/stress.h"

namespace libpager {

void Report(const RunResult& result, bool as_json);
void Report(const StressOptions& options, const StressResult& result, bool as_json);

}  // namespace libpager
