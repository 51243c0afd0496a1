benchmark_dep = dependency('benchmark', required: get_option('benchmarks'))
if benchmark_dep.found()
  executable('decoder_bench', 'packing/decoder_bench.cc', dependencies: commands_dep)
  executable('routing_bench', 'experts/routing_bench.cc', dependencies: commands_dep)
  benchmark(
    'c-abi',
    executable('abi_bench', 'abi/abi_bench.cc', dependencies: [commands_dep, benchmark_dep]),
    timeout: 600,
  )
  benchmark(
    'experts',
    executable('experts_bench', 'experts/experts_bench.cc', dependencies: pager_static_dep),
    timeout: 600,
  )
endif
