layer_sources = files('manifest.cc')
