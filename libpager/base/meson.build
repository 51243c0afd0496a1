layer_sources = files(
  'background.cc',
  'format.cc',
  'log.cc',
  'options.cc',
  'range_set.cc',
  'text.cc',
  'units.cc',
)
