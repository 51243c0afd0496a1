layer_sources = files(
  'descriptor.cc',
  'direct_file.cc',
  'file.cc',
  'host_memory.cc',
  'library.cc',
  'mapping.cc',
  'new_file.cc',
  'page_cache.cc',
  'process.cc',
  'scratch_name.cc',
  'shared_file.cc',
  'socket.cc',
)
