test(
  'plan',
  executable(
    'plan_test',
    '../base/base_test.cc',
    'heat_test.cc',
    'host_plan_test.cc',
    'packed_plan_test.cc',
    'plan_test.cc',
    'steady_share_test.cc',
    dependencies: test_deps + [plan_dep],
    override_options: test_options,
  ),
  protocol: 'gtest',
  suite: 'plan',
  timeout: 120,
)
