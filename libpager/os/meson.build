layer_sources = files('file.cc', 'host_memory.cc', 'mapping.cc', 'process.cc')
