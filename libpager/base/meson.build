layer_sources = files('format.cc', 'log.cc', 'units.cc')
