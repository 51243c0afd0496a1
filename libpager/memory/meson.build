layer_sources = files(
  'arena.cc',
  'frame.cc',
  'frame_store.cc',
  'pager_lock.cc',
  'virtual_store.cc',
)
