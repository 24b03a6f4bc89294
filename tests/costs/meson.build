# These copies count the basic blocks that they run, and the link takes them before the library's.
counted_sources = []
foreach name : ['api/buffer.c', 'api/buffer_calls.c', 'base/handle.c', 'base/range_tree.c',
                'buffer/allocation.c', 'buffer/buffer.c', 'buffer/tracker.c', 'buffer/use.c',
                'core/memory/free_list.c', 'core/memory/heap.c']
  counted_sources += files('../../src' / name)
endforeach
counted = static_library('counted', counted_sources, c_args: '-fsanitize-coverage=trace-pc',
                         include_directories: [public_include, source_include])

test('costs',
     executable('costs', 'main.c', 'free_list.c', 'range_tree.c', 'scaling.c', 'threads.c',
                link_whole: counted, link_args: '-Wl,--wrap=pthread_create',
                include_directories: tests_include, implicit_include_directories: false,
                dependencies: [internals_dep, cmocka]),
     suite: 'host', timeout: 300)
