#pragma once

#include "libpager/api/handles.h"
#include "tests/support/rig.h"

namespace libpager::test {

// For all that it has begun, so that the next step can go on from there.
inline void AwaitKeeper(pager::Vbar& handle) {
  Vbar& vbar = *handle.get()->vbar;
  vbar.pager().lock().Overcome([&] { return vbar.keeper().Unfinished(); });
}

// Takes steps until the vbar has packed and kept all that it is going to.
inline void Settle(pager::Vbar& vbar, const std::function<void()>& step) {
  step();
  for (int steps = 0; steps < 40; ++steps) {
    AwaitKeeper(vbar);
    step();
    if (vbar.get()->vbar->IsSettled()) return;
  }
  ADD_FAILURE() << "its steps never became steady";
}

}  // namespace libpager::test
