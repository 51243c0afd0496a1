# The shim's own objects, with the means to drop an ordering.
shim = shared_library(
  'pager-preload-test',
  '../support/drop_ordering.cc',
  link_whole: preload_archive,
  dependencies: alloc_dep,
  gnu_symbol_visibility: 'hidden',
  link_args: preload_link_args,
  link_depends: preload_exports,
)

# A library that is linked ahead of the driver is found first, as a preloaded one is.
test(
  'preload',
  executable(
    'preload_test',
    'budget_test.cc',
    'contexts_test.cc',
    'faults_test.cc',
    'hip_test.cc',
    'holding_test.cc',
    'learning_test.cc',
    'pagers_test.cc',
    'pools_test.cc',
    'program.cc',
    'recent_calls_test.cc',
    'spilling_test.cc',
    'virtual_memory_test.cc',
    implicit_include_directories: false,
    link_with: shim,
    link_args: '-Wl,--no-as-needed',
    dependencies: test_deps + [pager_dep, sim_dep, hip_dep, dl_dep],
    override_options: test_options,
  ),
  protocol: 'gtest',
  suite: 'preload',
  timeout: 600,
)
