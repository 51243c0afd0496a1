walk_example = executable('walk', 'walk.c', dependencies: pager_dep)

executable(
  'shared_budget_demo',
  'shared_budget/main.cc',
  dependencies: pager_dep,
  link_with: [
    shared_library('kernels', 'shared_budget/kernels.c', dependencies: pager_dep),
    shared_library('runtime', 'shared_budget/runtime.c', dependencies: pager_dep),
  ],
)

# nvcc is called directly: Meson's own CUDA support fails on toolkits newer than Meson.
cublas_dep = []
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: false)
if nvcc.found()
  toolkit_libraries = import('fs').parent(import('fs').parent(nvcc.full_path())) / 'lib64'
  cublas = cpp.find_library('cublas', dirs: toolkit_libraries, required: false)
  cudart = cpp.find_library('cudart', dirs: toolkit_libraries, required: false)
  if cublas.found() and cudart.found()
    cublas_dep = declare_dependency(
      sources: custom_target(
        input: 'int8_engine/cublas_backend.cu',
        output: 'cublas_backend.o',
        depend_files: 'int8_engine/backend.h',
        command: [nvcc, '-std=c++17', '-O2', '-Xcompiler=-fPIC', '-c', '@INPUT@', '-o', '@OUTPUT@'],
      ),
      compile_args: '-DHAVE_CUBLAS',
      dependencies: [cublas, cudart],
    )
  endif
endif

engine_example = executable(
  'int8_engine',
  'int8_engine/cpu_backend.cc',
  'int8_engine/main.cc',
  dependencies: [pager_dep, cublas_dep],
)
