# A header without a source here has one in each system's folder.
layer_sources = files(
  'descriptor.cc',
  'direct_file.cc',
  'drivers.cc',
  'file.cc',
  'file_guard.cc',
  'file_history.cc',
  'joint_output.cc',
  'library.cc',
  'mapping.cc',
  'path.cc',
  'scratch_file.cc',
  'variables.cc',
  'video_adapter.cc',
)
subdir(windows ? 'windows' : 'linux')
