library_sources += files('device.c', 'driver.c', 'gpu.c', 'memory.c', 'pointer.c', 'queue.c',
                         'cublas.c', 'errors.c', 'query.c', 'replay_order.c', 'work.c')
library_sources += files('multicast.c', 'multicast_bind.c', 'multicast_deadline.c')
library_sources += files('context.c', 'green.c', 'launch.c', 'link.c', 'nvml.c', 'pointer_device.c')

# An older toolkit lacks the newest architectures; those GPUs then compile the PTX.
known_archs = run_command(nvcc, '--list-gpu-code', check: true).stdout().split()
# The simulated driver runs the kernels' source, and never looks into a fatbin.
have_gpu_code = get_option('gpu_archs') != ['none']
gpu_archs = have_gpu_code ? get_option('gpu_archs') : []
gencode = []
foreach arch : gpu_archs
  if 'sm_' + arch not in known_archs
    warning('this nvcc does not know sm_@0@, so it is left out'.format(arch))
  elif gencode.length() == 0
    gencode += '-gencode=arch=compute_@0@,code=[sm_@0@,compute_@0@]'.format(arch)
  else
    gencode += '-gencode=arch=compute_@0@,code=sm_@0@'.format(arch)
  endif
endforeach
if have_gpu_code and gencode.length() == 0
  error('gpu_archs names nothing that this nvcc knows; it takes numbers from: ' + ' '.join(known_archs))
endif

nvcc_warnings = get_option('werror') ? ['-Werror', 'all-warnings'] : []
# nvcc 12.1 takes a variable for unused if only a template's braced argument uses it.
if cc.get_define('CUDA_VERSION', prefix: '#include <cuda.h>',
                 dependencies: cuda_headers).version_compare('< 13000')
  nvcc_warnings += '-diag-suppress=177'
endif

# Meson's own CUDA support misses header changes, and links libstdc++.
compile_fatbin = [nvcc, '-fatbin', '-Xfatbin', '-compress-all', '-std=c++17', '-fmad=false',
                  '--threads', '0', '-Wno-deprecated-gpu-targets', gencode, nvcc_warnings,
                  '-I', meson.project_source_root() / 'include',
                  '-I', meson.project_source_root() / 'src',
                  '-MD', '-MF', '@DEPFILE@', '-o', '@OUTPUT@',
                  have_gpu_code ? '@INPUT@' : ['-x', 'cu', '/dev/null']]
embed_fatbin = find_program('embed-fatbin')

# These few kernels are all that the transport nccl needs, so V100s and T4s get them in every build.
older_gencode = []
foreach arch : have_gpu_code ? ['70', '75'] : []
  if 'sm_' + arch in known_archs and arch not in gpu_archs
    older_gencode += '-gencode=arch=compute_@0@,code=sm_@0@'.format(arch)
  endif
endforeach
library_sources += files('local.c')
foreach name : ['local', 'routed']
  fatbin = custom_target(name + '.fatbin', input: name + '_kernels.cu', output: name + '.fatbin',
                         depfile: name + '.fatbin.d', command: [compile_fatbin, older_gencode])
  library_sources += custom_target(name + '_fatbin.c', input: fatbin, output: name + '_fatbin.c',
                                   command: [embed_fatbin, name + '_fatbin', '@INPUT@'],
                                   capture: true)
endforeach

# Not every toolkit has pkg-config files, and their names change with its version.
cuda_libraries = [cuda_root / 'lib64', cuda_root / 'lib', cuda_root / cuda_target / 'lib']
have_cudart = cc.find_library('cudart', dirs: cuda_libraries, required: false).found()
if have_cudart
  cudart_flags = ['-lcudart']
  foreach folder : cuda_libraries
    if fs.exists(folder / 'libcudart.so')
      cudart_flags = ['-L' + folder, '-lcudart']
    endif
  endforeach
  pkgconfig.generate(name: 'tutti-cudart', libraries: cudart_flags, extra_cflags: cuda_include_args,
                     description: 'The CUDA runtime of the toolkit that Tutti was built with')
endif
