layer_sources = files('file.cc')
