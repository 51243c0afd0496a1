# It takes the HIP runtime's file name, so that the real HIP back end loads it.
if host_machine.system() == 'windows'
  hip_name = 'amdhip64_7'
  hip_linking = {'name_prefix': ''}
else
  hip_name = 'amdhip64'
  # Its calls to itself are not for a preloaded library to see.
  hip_linking = {'soversion': '7', 'link_args': '-Wl,-Bsymbolic-functions'}
endif

hip_library = shared_library(
  hip_name,
  'cuda.cc',
  'front.cc',
  'memory.cc',
  kernels,
  include_directories: root_include,
  implicit_include_directories: false,
  dependencies: [threads_dep, dl_dep],
  gnu_symbol_visibility: 'hidden',
  # A library of its own keeps the system's macros out of a unity build.
  link_with: static_library(
    'hip_system',
    host_machine.system() / 'system.cc',
    include_directories: root_include,
    implicit_include_directories: false,
    gnu_symbol_visibility: 'hidden',
    pic: true,
  ),
  override_options: ['b_lundef=false'],
  kwargs: hip_linking,
)
hip_dep = declare_dependency(link_with: hip_library)
