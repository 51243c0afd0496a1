system_contract = []
system_tests = []
system_link_args = []
system_needs = {}
