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
  dependencies: python.dependency().partial_dependency(compile_args: true, includes: true),
  gnu_symbol_visibility: 'hidden',
  override_options: ['warning_level=0'],
)

# What the wheel holds beside the package, by where a build leaves it.
tools_from = get_option('tools_from')
if windows
  tool_paths = ['tools/pagerctl/pagerctl.exe']
else
  tool_paths = ['tools/pagerctl/pagerctl', 'tools/pagerd/pagerd']
  tool_paths += 'libpager/preload/libpager-preload.so'
endif
if tools_from == ''
  tools = windows ? [pagerctl] : [pagerctl, pagerd, preload_library]
  library_dep = pager_static_dep
  archives = []
else
  tools = []
  foreach path : tool_paths
    tools += files(tools_from / path)
  endforeach
  archives = []
  foreach layer : layers
    archives = [tools_from / 'libpager/libpager-@0@.a'.format(layer)] + archives
  endforeach
  library_dep = declare_dependency(link_args: archives, dependencies: [threads_dep, dl_dep])
endif

# On Windows, only what asks for it is exported.
exports = meson.current_source_dir() / 'src/exports.map'
python.extension_module(
  '_core',
  files(
    'src/allocations.cc',
    'src/binding.cc',
    'src/experts.cc',
    'src/fast_path.cc',
    'src' / host_machine.system() / 'imports.cc',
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
  dependencies: [library_dep, header_deps, python.dependency()],
  include_directories: [root_include, public_include],
  link_with: nanobind,
  link_args: cpp.get_supported_link_arguments('-Wl,--gc-sections')
  + (windows ? [] : ['-Wl,--version-script=' + exports]),
  link_depends: [exports, archives],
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
foreach folder : ['libpager/_system', 'libpager/torch']
  install_subdir(
    folder,
    exclude_directories: '__pycache__',
    install_dir: python.get_install_dir(pure: false) / 'libpager',
    install_tag: 'python-runtime',
  )
endforeach

# pip puts bindir's files on the PATH, and datadir's in the folder above that.
foreach index : range(tools.length())
  name = tool_paths[index].split('/')[-1]
  custom_target(
    input: tools[index],
    output: name,
    command: [python, '-c', 'import shutil, sys; shutil.copy(*sys.argv[1:])', '@INPUT@', '@OUTPUT@'],
    install: true,
    install_dir: name.endswith('.so') ? get_option('datadir') / 'lib' : get_option('bindir'),
    install_tag: 'python-runtime',
  )
endforeach
