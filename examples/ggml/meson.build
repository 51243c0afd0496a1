llama_dep = dependency('llama', method: 'pkg-config', include_type: 'system', required: false)
# llama.h changes often, and its package gives no version.
if not llama_dep.found() or not cpp.has_members(
  'llama_model_params',
  ['use_mmap', 'use_direct_io', 'use_extra_bufts'],
  prefix: '#include <llama.h>',
  dependencies: llama_dep,
)
  subdir_done()
endif

executable(
  'paged_llama',
  'generate.cc',
  'main.cc',
  'paged_weights.cc',
  dependencies: [pager_dep, llama_dep],
)
