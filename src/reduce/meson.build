library_sources += files('reduce.c')

reduce_levels = {'portable': []}
if host_machine.cpu_family() == 'x86_64'
  reduce_levels += {'avx2': ['-mavx2', '-mf16c'],
                    'avx512': ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl']}
elif host_machine.cpu_family() == 'aarch64'
  reduce_levels += {'neon': []}
endif

# Tracking the variables of so much inlined code is slow, and line numbers are enough.
reduce_debug = get_option('debug') ? ['-g1'] : []
foreach level, level_args : reduce_levels
  library_parts += static_library('reduce-' + level, level + '.c',
                                  c_args: ['-fno-fast-math', '-fno-math-errno', '-ffp-contract=off',
                                           level_args, reduce_debug],
                                  include_directories: [public_include, source_include],
                                  pic: true, gnu_symbol_visibility: 'hidden')
endforeach
