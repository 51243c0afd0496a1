gtest_dep = dependency('gtest', main: true, required: get_option('tests'))
gmock_dep = dependency('gmock', required: get_option('tests'))
if not (gtest_dep.found() and gmock_dep.found())
  subdir_done()
endif

# Test bodies are not worth the optimizer's time.
test_options = ['optimization=0']
test_deps = [gtest_dep, gmock_dep]
test_env = {'PAGER_TEST_SHARED': meson.project_source_root() / '..' / 'shared'}

subdir('model')
subdir('plan')
subdir('pack')
subdir('sim')
subdir('hip')
subdir('paging')
subdir('planner')
if not windows
  subdir('nvml')
  subdir('preload')
  subdir('share')
endif
if get_option('ggml') != ''
  subdir('ggml')
endif
