model_test = executable(
  'model-test',
  'folders_test.cc',
  'formats_test.cc',
  'fuzz_readers.cc',
  'meaning_test.cc',
  'paths_test.cc',
  'samples_test.cc',
  dependencies: [model_dep, test_deps],
  override_options: test_options,
)
test('model', model_test, env: test_env, protocol: 'gtest', suite: 'model', timeout: 120)

# Built on request. docs/internals/testing.md says how to run it.
if cpp.get_id() == 'clang'
  executable(
    'fuzz-readers',
    'fuzz_readers.cc',
    dependencies: model_dep,
    link_args: '-fsanitize=fuzzer',
    build_by_default: false,
  )
endif
