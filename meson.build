project(
  'libpager',
  'c',
  'cpp',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=0.61',
  default_options: [
    'c_std=c11',
    'cpp_std=c++20',
    'buildtype=release',
    'warning_level=2',
    # On a bare Debian, Meson would choose lib64, where neither the loader nor CMake looks.
    'libdir=lib',
    # Parsing the headers once for a dozen files halves the time of a build.
    'unity=on',
    'unity_size=12',
  ],
)

cpp = meson.get_compiler('cpp')
# Designated initializers leave out the fields whose defaults are right.
add_project_arguments(
  cpp.get_supported_arguments('-Wno-missing-field-initializers'),
  language: ['c', 'cpp'],
)

windows = host_machine.system() == 'windows'
if windows
  add_project_arguments('-D_WIN32_WINNT=0x0A00', '-DNOMINMAX', language: ['c', 'cpp'])
  if cpp.get_argument_syntax() == 'gcc'
    add_project_arguments('-Wa,-mbig-obj', language: 'cpp')
    # Users have none of the compiler's DLLs.
    add_project_link_arguments('-static', language: ['c', 'cpp'])
  else
    add_project_arguments('/bigobj', '/utf-8', '/Zc:preprocessor', language: 'cpp')
  endif
endif

root_include = include_directories('.')
public_include = include_directories('include')

# Headers only, so that libpager.so needs nothing beyond the C++ runtime.
header_deps = [declare_dependency(compile_args: '-DFMT_HEADER_ONLY')]
foreach name : ['absl_base', 'fmt', 'nlohmann_json']
  header_deps += dependency(name).partial_dependency(includes: true)
endforeach
# Under AddressSanitizer, abseil's B-trees check their iterators, and report through this.
if get_option('b_sanitize').contains('address')
  header_deps += dependency('absl_raw_logging_internal')
endif
cpp.has_header('boost/locale/utf.hpp', required: true)
threads_dep = dependency('threads')
dl_dep = cpp.find_library('dl', required: false)

subdir('libpager')
# Whatever installs a binary owes these, a parent project too. The wheel gets them by pyproject.toml.
install_data(
  'LICENSE',
  'THIRD_PARTY_NOTICES',
  install_dir: get_option('datadir') / 'doc/libpager',
  install_tag: 'runtime',
)
if meson.is_subproject()
  subdir_done()
endif
if get_option('tools_from') == '' or not get_option('python')
  subdir('tools/pagerctl')
  if not windows
    subdir('libpager/preload')
    subdir('tools/pagerd')
  endif
endif
if get_option('python')
  subdir('python')
  subdir_done()
endif
subdir('packaging')
if get_option('ggml') != ''
  subdir('integrations/ggml')
endif
if get_option('examples')
  subdir('examples')
endif
if not windows
  subdir('bench')
endif
if get_option('tests').allowed()
  subdir('tests')
endif
