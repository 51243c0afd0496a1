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
    'src/dlpack.cc',
    'src/fast_path.cc',
    'src/leases.cc',
    'src/model.cc',
    'src/module.cc',
    'src/operand.cc',
    'src/pager.cc',
    'src/plan.cc',
    'src/status.cc',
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
python.install_sources(
  'libpager/torch/__init__.py',
  'libpager/torch/_allocator.py',
  'libpager/torch/_backing.py',
  'libpager/torch/_budget.py',
  'libpager/torch/_checkpoint.py',
  'libpager/torch/_compile.py',
  'libpager/torch/_control.py',
  'libpager/torch/_device.py',
  'libpager/torch/_dispatch.py',
  'libpager/torch/_experts.py',
  'libpager/torch/_fast_path.py',
  'libpager/torch/_graph.py',
  'libpager/torch/_head_start.py',
  'libpager/torch/_home.py',
  'libpager/torch/_layout.py',
  'libpager/torch/_linear.py',
  'libpager/torch/_mapped.py',
  'libpager/torch/_modules.py',
  'libpager/torch/_order.py',
  'libpager/torch/_out_of_memory.py',
  'libpager/torch/_paging.py',
  'libpager/torch/_patches.py',
  'libpager/torch/_pretrained.py',
  'libpager/torch/_release.py',
  'libpager/torch/_rows.py',
  'libpager/torch/_tensor.py',
  'libpager/torch/_transformers.py',
  'libpager/torch/_weights.py',
  'libpager/torch/_wrappers.py',
  pure: false,
  subdir: 'libpager/torch',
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
