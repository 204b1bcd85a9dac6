project('example', 'c', 'cpp')

consumer = shared_library('consumer', 'library.c')
executable('target', 'harness.cc', link_with: consumer, link_args: '-fsanitize=fuzzer')
