#pragma once

#include "libpager/plan/steady_plan.h"

namespace libpager {

// Plays one part's plan, and says which of its blocks stream.
PartForecast PlayPart(const Part& part, const DevicePlanner::Planned& planned,
                      const SteadyPlan& steady, const Pace& pace);

// What one token is expected to read, at the workload's miss rate and for its whole batch. With no
// such rate, the router picks experts evenly and those that are on the device stay there. Nothing
// unless the network is a mixture that says how many are active.
std::optional<TokenForecast> ExpectToken(const Network& network, const NetworkForecast& forecast,
                                         const Workload& workload, double link_rate);

}  // namespace libpager
