layer_sources = files(
  'cached_pages.cc',
  'held_files.cc',
  'host_copies.cc',
  'origins.cc',
  'overlays.cc',
  'packed_source.cc',
  'pinned_pages.cc',
  'repeatable_edits.cc',
  'source_stack.cc',
  'table_copies.cc',
  'windows.cc',
)
