layer_sources = files('cycle.cc', 'follower.cc', 'layout.cc', 'plan.cc', 'ring.cc', 'shares.cc', 'timeline.cc')
