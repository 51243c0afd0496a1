layer_sources = files('boundary.cc', 'model.cc', 'paging.cc')
