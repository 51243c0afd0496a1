# Each file finds the rest from its own place, so that an installation can be moved.
includes = get_option('includedir')
if get_option('libdir').startswith('/')
  includes = get_option('prefix') / includes
endif
foreach folder : get_option('libdir').split('/')
  includes = '..' / includes  # An absolute path stays as it is.
endforeach

values = {
  'VERSION': meson.project_version(),
  'MAJOR': meson.project_version().split('.')[0],
  'INCLUDEDIR': '${libdir}' / includes,
}
foreach file, folder : {
  'libpager.pc': 'pkgconfig',
  'libpager-config.cmake': 'cmake/libpager',
  'libpager-config-version.cmake': 'cmake/libpager',
}
  configure_file(
    input: file + '.in',
    output: file,
    configuration: values,
    install_dir: get_option('libdir') / folder,
    install_tag: 'devel',
  )
endforeach
