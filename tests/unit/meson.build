unit = executable('unit', 'main.c', 'boot.c', 'call_log.c', 'conn.c', 'count_sketch.c', 'flow.c',
                  'heartbeat.c', 'links.c', 'listener.c', 'profile.c', 'quota.c', 'settings.c',
                  'sockets.c', 'system.c', 'topology.c',
                  include_directories: tests_include, implicit_include_directories: false,
                  dependencies: [internals_dep, cmocka, cc.find_library('m', required: false)])
test('unit', unit, suite: 'host', timeout: 300)

if have_cuda
  test('unit-cuda-errors',
       executable('cuda_errors', 'cuda_errors.c', include_directories: tests_include,
                  implicit_include_directories: false,
                  dependencies: [internals_dep, cmocka, cuda_headers]),
       suite: 'host')
endif
if have_nccl
  test('unit-nccl-header',
       executable('nccl_header', 'nccl_header.c', implicit_include_directories: false,
                  include_directories: [tests_include, include_directories('../../transports/nccl')],
                  dependencies: [internals_dep, cmocka, cuda_headers]),
       suite: 'host')
endif
