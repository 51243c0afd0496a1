# One static library a layer. A layer includes only those above it here.
layer_deps = header_deps + [threads_dep, dl_dep]
layer_includes = [root_include, public_include]

foreach layer : ['base', 'os', 'model']
  subdir(layer)
  archive = static_library(
    'pager-' + layer,
    layer_sources,
    dependencies: layer_deps,
    include_directories: layer_includes,
    gnu_symbol_visibility: 'hidden',
  )
  layer_dep = declare_dependency(
    link_with: archive,
    dependencies: layer_deps,
    include_directories: layer_includes,
  )
  set_variable(layer + '_dep', layer_dep)
  layer_deps = [layer_dep]
endforeach
