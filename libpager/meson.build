# One static library a layer. A layer includes only those before it here.
layer_deps = header_deps + [threads_dep, dl_dep]
layer_includes = [root_include, public_include]
# A parent project's defaults would replace ours.
layer_options = meson.is_subproject() ? ['cpp_std=c++20', 'unity=on', 'unity_size=12'] : []

api_args = ['-DPAGER_VERSION="@0@"'.format(meson.project_version()), '-DPAGER_EXPORTS']

layers = ['base', 'os', 'model', 'plan', 'share', 'device', 'pack']
layers += ['host', 'transfer', 'source', 'memory', 'paging', 'experts', 'alloc', 'api']
foreach layer : layers
  subdir(layer)
  archive = static_library(
    'pager-' + layer,
    layer_sources,
    cpp_args: layer == 'api' ? api_args : [],
    dependencies: layer_deps,
    include_directories: layer_includes,
    gnu_symbol_visibility: 'hidden',
    override_options: layer_options,
    pic: true,
    build_by_default: not get_option('python'),
  )
  layer_dep = declare_dependency(
    link_with: archive,
    dependencies: layer_deps,
    include_directories: layer_includes,
  )
  set_variable(layer + '_dep', layer_dep)
  layer_deps = [layer_dep]
endforeach
pager_static_dep = api_dep
if get_option('python')
  subdir_done()
endif

exports = meson.current_source_dir() / 'api' / 'exports.map'
pager_library = shared_library(
  'pager',
  link_whole: archive,
  dependencies: alloc_dep,
  link_args: windows ? [] : '-Wl,--version-script=' + exports,
  link_depends: exports,
  install: true,
  # Every compiler then gives the DLL one name.
  kwargs: windows ? {'name_prefix': 'lib'} : {'version': meson.project_version()},
)
pager_dep = declare_dependency(link_with: pager_library, include_directories: public_include)
meson.override_dependency('libpager', pager_dep)
install_headers(
  '../include/pager/alloc.h',
  '../include/pager/experts.h',
  '../include/pager/pager.h',
  '../include/pager/pager.hpp',
  subdir: 'pager',
)
