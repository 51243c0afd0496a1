test(
  'planner',
  executable(
    'planner_test',
    '../support/rig.cc',
    '../support/sim_backend.cc',
    'abi_test.cc',
    'agreement_test.cc',
    'forecast_test.cc',
    'kv_cache_test.cc',
    'packing_test.cc',
    dependencies: test_deps + [commands_dep, sim_dep, hip_dep],
    override_options: test_options,
  ),
  protocol: 'gtest',
  suite: 'planner',
  timeout: 300,
)
