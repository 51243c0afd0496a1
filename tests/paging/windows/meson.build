system_contract = files('changed_files_test.cc')
system_tests = files('system_test.cc')
system_link_args = []
system_needs = {'env': {'PAGER_TEST_DLL': pager_library.full_path()}, 'depends': pager_library}
