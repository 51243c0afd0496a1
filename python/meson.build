python = import('python').find_installation()

# nanobind is compiled into the extension, from the sources in its Python package.
nanobind_root = run_command(
  python,
  '-c', 'import nanobind; print(nanobind.__path__[0])',
  check: true,
).stdout().strip()
nanobind_args = [
  '-isystem' + nanobind_root / 'include',
  '-isystem' + nanobind_root / 'ext/robin_map/include',
  '-DNB_COMPACT_ASSERTIONS',
]
# With the stable ABI, one wheel serves every later Python.
extension_options = {}
if meson.version().version_compare('>=1.3')
  if python.language_version().version_compare('>=3.12') and get_option('python.allow_limited_api')
    nanobind_args += '-DPy_LIMITED_API=0x030c0000'
    extension_options = {'limited_api': '3.12'}
  endif
endif
nanobind = static_library(
  'nanobind',
  nanobind_root / 'src/nb_combined.cpp',
  cpp_args: nanobind_args + ['-fno-strict-aliasing', '-ffunction-sections', '-fdata-sections'],
  dependencies: python.dependency(),
  gnu_symbol_visibility: 'hidden',
  override_options: ['warning_level=0'],
)

exports = meson.current_source_dir() / 'src/exports.map'
python.extension_module(
  '_core',
  files(
    'src/allocations.cc',
    'src/binding.cc',
    'src/experts.cc',
    'src/fast_path.cc',
    'src/imports.cc',
    'src/leases.cc',
    'src/model.cc',
    'src/module.cc',
    'src/module_call.cc',
    'src/operand.cc',
    'src/pager.cc',
    'src/plan.cc',
    'src/pytorch.cc',
    'src/scopes.cc',
    'src/status.cc',
    'src/tensors.cc',
    'src/views.cc',
  ),
  cpp_args: nanobind_args,
  dependencies: [pager_static_dep, python.dependency()],
  include_directories: [root_include, public_include],
  link_with: nanobind,
  link_args: ['-Wl,--gc-sections', '-Wl,--version-script=' + exports],
  link_depends: exports,
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_tag: 'python-runtime',
  subdir: 'libpager',
  kwargs: extension_options,
)

python.install_sources(
  'libpager/__init__.py',
  'libpager/_core.pyi',
  'libpager/_errors.py',
  'libpager/_forecast.py',
  'libpager/_model.py',
  'libpager/_pager.py',
  'libpager/_plan.py',
  'libpager/py.typed',
  pure: false,
  subdir: 'libpager',
)
install_subdir(
  'libpager/torch',
  exclude_directories: '__pycache__',
  install_dir: python.get_install_dir(pure: false) / 'libpager',
  install_tag: 'python-runtime',
)

# pip puts bindir's files on the PATH, and datadir's in the folder above that.
tools_from = get_option('tools_from')
if tools_from == ''
  tools = [pagerctl, pagerd, preload_library]
else
  tools = files(
    tools_from / 'tools/pagerctl/pagerctl',
    tools_from / 'tools/pagerd/pagerd',
    tools_from / 'libpager/preload/libpager-preload.so',
  )
endif
foreach name, tool : {'pagerctl': tools[0], 'pagerd': tools[1], 'libpager-preload.so': tools[2]}
  custom_target(
    input: tool,
    output: name,
    command: ['cp', '@INPUT@', '@OUTPUT@'],
    install: true,
    install_dir: name.endswith('.so') ? get_option('datadir') / 'lib' : get_option('bindir'),
    install_tag: 'python-runtime',
  )
endforeach
