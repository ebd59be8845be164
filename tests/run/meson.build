# The tests here are run by pytest, with VMIO_BUILD naming the build directory.
executable('mapper', 'mapper.c', dependencies: dependency('threads'))
executable('reader', 'reader.c')
executable('guest-program', 'guest_program.c')
if cc.links('int main(void) { return 0; }', args: '-static') and get_option('b_sanitize') == 'none'
  executable('static-program', 'static_program.c', link_args: '-static')
endif
