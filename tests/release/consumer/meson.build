# With no default options, since libpager must not depend on its parent's.
project('consumer', 'c', 'cpp')

pager = dependency('libpager', fallback: 'libpager')
executable('from_c', 'walk.c', dependencies: pager)
executable('from_cpp', 'main.cc', dependencies: pager, override_options: ['cpp_std=c++20'])
