layer_sources = files(
  'block.cc',
  'cache.cc',
  'cache_folder.cc',
  'cache_format.cc',
  'cache_writer.cc',
  'device_encoder.cc',
  'page_index.cc',
  'prefix_code.cc',
)
