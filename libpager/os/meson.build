layer_sources = files(
  'descriptor.cc',
  'direct_file.cc',
  'file.cc',
  'host_memory.cc',
  'library.cc',
  'mapping.cc',
  'process.cc',
  'shared_file.cc',
  'socket.cc',
)
