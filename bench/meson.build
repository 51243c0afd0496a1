benchmark_dep = dependency('benchmark', required: get_option('benchmarks'))
if not benchmark_dep.found()
  subdir_done()
endif

# No test runs them, so only `ninja benchmarks` builds them.
programs = []
foreach name, folder : {
  'abi_bench': 'abi',
  'decoder_bench': 'packing',
  'experts_bench': 'experts',
  'routing_bench': 'experts',
}
  programs += executable(
    name,
    folder / name + '.cc',
    dependencies: [commands_dep, benchmark_dep],
    build_by_default: false,
  )
endforeach
alias_target('benchmarks', programs)
