layer_sources = files('boundary.cc', 'machine.cc', 'model.cc', 'paging.cc', 'plan.cc', 'plan_json.cc')
