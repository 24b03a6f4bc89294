hardware_programs = [conformance, api, device_suite, failures]

if have_cuda
  hardware_programs += [driver_behaviour, multicast_suite, multicast_loops]
  cudart = cc.find_library('cudart_static', dirs: cuda_libraries, required: false)
  if cudart.found()
    # PTX alone: the driver compiles it for whichever GPU is there. No C++ run-time is needed.
    filler = custom_target('filler', input: 'filler.cu', output: 'filler.o', depfile: 'filler.d',
                           command: [nvcc, '-c', '-gencode=arch=compute_75,code=compute_75',
                                     '-gencode=arch=compute_90,code=compute_90',
                                     '-Xcompiler=-fPIC,-fno-exceptions,-fno-threadsafe-statics',
                                     '-MD', '-MF', '@DEPFILE@', '-o', '@OUTPUT@', '@INPUT@'])
    hardware_programs += executable(
        'runtime', 'runtime.c', filler,
        dependencies: [support_dep, cudart, cc.find_library('rt', required: false)])
  endif
endif

if have_drop_in
  hardware_programs += [drop_in_tests, shared_module('one-gpu', 'one_gpu.c',
                                                     dependencies: [cuda_headers, dl])]
endif

test('hardware', find_program('run'), args: meson.project_build_root(), depends: hardware_programs,
     suite: 'gpu', is_parallel: false, timeout: 1800)
