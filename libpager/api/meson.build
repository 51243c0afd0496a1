layer_sources = files('alloc.cc', 'boundary.cc', 'experts.cc', 'machine.cc', 'model.cc', 'paging.cc', 'plan.cc', 'plan_json.cc')
