# The commands without their command line, which tests and benchmarks also drive.
commands_dep = declare_dependency(
  link_with: static_library(
    'pagerctl-commands',
    'baseline.cc',
    'block_map.cc',
    'caches.cc',
    'consumer.cc',
    'doctor.cc',
    'doctor_advice.cc',
    'inspect.cc',
    'pack.cc',
    'page_file.cc',
    'plan.cc',
    'plan_charts.cc',
    'plan_html.cc',
    'plan_text.cc',
    'random.cc',
    'report.cc',
    'run.cc',
    'stress.cc',
    'stress_access.cc',
    'stress_model.cc',
    'stress_worker.cc',
    dependencies: pager_static_dep,
  ),
  dependencies: pager_static_dep,
)

libraries_from_programs = get_option('libdir')
if not libraries_from_programs.startswith('/')
  foreach folder : get_option('bindir').split('/')
    libraries_from_programs = '..' / libraries_from_programs
  endforeach
endif

pagerctl = executable(
  'pagerctl',
  'control.cc',
  'doctor_report.cc',
  windows ? 'no_exec.cc' : ['exec.cc', files('../../libpager/preload/settings.cc')],
  'main.cc',
  cpp_args: '-DPAGER_LIBRARIES_FROM_PROGRAMS="@0@"'.format(libraries_from_programs),
  dependencies: [commands_dep, dependency('CLI11')],
  install: true,
)
