preload_exports = meson.current_source_dir() / 'exports.map'

# It carries its own C++ runtime, since the program may have none, or an older one.
preload_link_args = ['-Wl,--version-script=' + preload_exports, '-Wl,-Bsymbolic', '-Wl,-z,nodelete']
if get_option('b_sanitize') == 'none'
  preload_link_args += ['-static-libstdc++', '-static-libgcc', '-Wl,--gc-sections']
endif

preload_archive = static_library(
  'pager-shim',
  'address_map.cc',
  'bypass.cc',
  'call_names.cc',
  'card.cc',
  'cuda_runtime.cc',
  'dispatch.cc',
  'entry_points.cc',
  'gate.cc',
  'grant.cc',
  'hip_runtime.cc',
  'kernel_profile.cc',
  'learner.cc',
  'libraries.cc',
  'loaded_object.cc',
  'lookup.cc',
  'membership.cc',
  'memory_calls.cc',
  'mover.cc',
  'on_allocation.cc',
  'on_contexts.cc',
  'on_free.cc',
  'on_pools.cc',
  'on_queries.cc',
  'on_sharing.cc',
  'on_virtual_memory.cc',
  'on_work.cc',
  'placement.cc',
  'pool.cc',
  'report.cc',
  'runtime.cc',
  'services.cc',
  'settings.cc',
  'settling.cc',
  'shim.cc',
  'side_stream.cc',
  'unknown_calls.cc',
  dependencies: alloc_dep,
  implicit_include_directories: false,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
preload_library = shared_library(
  'pager-preload',
  link_whole: preload_archive,
  dependencies: alloc_dep,
  link_args: preload_link_args,
  link_depends: preload_exports,
  install: true,
)
