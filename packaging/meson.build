# Each file finds the rest from its own place, so that an installation can be moved.
includes = get_option('includedir')
programs = get_option('bindir')
if import('fs').is_absolute(get_option('libdir'))
  includes = get_option('prefix') / includes
  programs = get_option('prefix') / programs
endif
foreach folder : get_option('libdir').split('/')
  includes = '..' / includes  # An absolute path stays as it is.
  programs = '..' / programs
endforeach

major = meson.project_version().split('.')[0]
if windows
  import_library = cpp.get_argument_syntax() == 'gcc' ? 'libpager.dll.a' : 'pager.lib'
  location = [
    'IMPORTED_LOCATION "@0@"'.format('${libdir}' / programs / 'libpager.dll'),
    'IMPORTED_IMPLIB "${libdir}/@0@"'.format(import_library),
  ]
else
  location = [
    'IMPORTED_LOCATION "${libdir}/libpager.so.@0@"'.format(meson.project_version()),
    'IMPORTED_SONAME "libpager.so.@0@"'.format(major),
  ]
endif

values = {
  'VERSION': meson.project_version(),
  'MAJOR': major,
  'LOCATION': '\n    '.join(location),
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
