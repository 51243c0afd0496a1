if windows
  error('the llama.cpp plug-in is for Linux only')
endif

fs = import('fs')
# Either llama.cpp's folder, or ggml's own.
ggml_root = meson.project_source_root() / fs.expanduser(get_option('ggml'))
if fs.is_dir(ggml_root / 'ggml')
  ggml_root = ggml_root / 'ggml'
endif
if not fs.is_file(ggml_root / 'src/ggml-backend-impl.h')
  error('-Dggml must name the source of llama.cpp or ggml, but @0@ has no src/ggml-backend-impl.h'.format(ggml_root))
endif

ggml_version = '.'.join(
  run_command(
    'sed', '-nE', 's/^set.GGML_VERSION_(MAJOR|MINOR|PATCH) +([0-9]+).*/\\2/p',
    ggml_root / 'CMakeLists.txt',
    check: true,
  ).stdout().split(),
)
if not ggml_version.version_compare('>=0.12')
  error('the plug-in needs ggml 0.12 or later, and @0@ has "@1@"'.format(ggml_root, ggml_version))
endif

# ggml's functions come from the program that loads it, whose own library says what version it is.
ggml_dep = declare_dependency(
  compile_args: [
    '-isystem' + ggml_root / 'include',
    '-isystem' + ggml_root / 'src',
    '-DPAGER_GGML_VERSION="@0@"'.format(ggml_version),
  ],
)
exports = meson.current_source_dir() / 'exports.map'
ggml_plugin = shared_module(
  'ggml-pager',
  'backend.cc',
  'bridge.cc',
  'device.cc',
  'fit.cc',
  'mapped_files.cc',
  'mixture.cc',
  'model.cc',
  'registry.cc',
  'runner.cc',
  'segments.cc',
  'stand_ins.cc',
  dependencies: [ggml_dep, pager_static_dep],
  gnu_symbol_visibility: 'hidden',
  # The pager's threads outlive ggml's handle.
  link_args: ['-Wl,--version-script=' + exports, '-Wl,-z,nodelete'],
  link_depends: exports,
)
