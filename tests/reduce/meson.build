test_reduce = executable('test-reduce', 'main.c', 'cases.c', 'float_mode.c', 'rounding.c',
                         'norm.c', 'shapes.c', '../support/norm_reference.c',
                         '../support/reference.c',
                         c_args: '-ffp-contract=off',
                         dependencies: [internals_dep, cmocka, threads, cc.find_library('m')])
foreach level : reduce_levels.keys()
  test('reduce-' + level, test_reduce, args: level, suite: 'host', timeout: 300)
endforeach
