project('tutti', 'c',
        version: '0.3.0',
        license: 'Apache-2.0',
        meson_version: '>= 1.0.0',
        default_options: ['c_std=c11', 'cpp_std=c++17', 'warning_level=2', 'optimization=2',
                          'debug=true'])

cc = meson.get_compiler('c')
fs = import('fs')
pkgconfig = import('pkgconfig')
add_project_arguments('-D_GNU_SOURCE', '-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes',
                      '-Wvla', '-Wno-unused-parameter', language: 'c')

public_include = include_directories('include')
source_include = include_directories('src')
threads = dependency('threads')
dl = cc.find_library('dl', required: false)

# Meson's own search prefers Open MPI, and older versions of it cannot find MPICH.
mpi = dependency('', required: false)
if get_option('mpi').allowed() and get_option('mpi_package') != ''
  mpi = dependency(get_option('mpi_package'), include_type: 'system')
elif get_option('mpi').allowed()
  mpi = dependency('mpi', language: 'c', required: false, include_type: 'system')
  if not mpi.found()
    mpi = dependency('mpich', required: false, include_type: 'system')
  endif
  get_option('mpi').require(mpi.found(), error_message: 'found neither Open MPI nor MPICH')
endif

# Only the toolkit's headers and compiler are used: the driver and NCCL are opened at run time.
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('cuda'))
have_cuda = nvcc.found()
cuda_headers = dependency('', required: false)
if have_cuda
  cuda_root = fs.parent(fs.parent(
      run_command('realpath', nvcc.full_path(), check: true).stdout().strip()))
  cuda_include_args = []
  # NVIDIA calls Arm servers "sbsa", and keeps "aarch64" for Jetson.
  cuda_target = 'targets' / host_machine.cpu_family() + '-linux'
  if host_machine.cpu_family() == 'aarch64' and fs.is_dir(cuda_root / 'targets/sbsa-linux')
    cuda_target = 'targets/sbsa-linux'
  endif
  foreach folder : ['include', cuda_target / 'include']
    # Naming /usr/include as a system folder again would break #include_next.
    if cuda_root != '/usr' and fs.exists(cuda_root / folder / 'cuda.h')
      cuda_include_args = ['-isystem' + cuda_root / folder]
    endif
  endforeach
  cuda_obstacle = ''
  if not cc.check_header('cuda.h', args: cuda_include_args)
    cuda_obstacle = ('there is no cuda.h beside @0@; if that is a wrapper or a ccache link, put ' +
                     'the bin folder of the toolkit first on PATH').format(nvcc.full_path())
  elif cc.get_define('CUDA_VERSION', prefix: '#include <cuda.h>',
                     args: cuda_include_args).version_compare('< 12010')
    cuda_obstacle = 'the CUDA toolkit must be 12.1 or later, for large kernel arguments'
  endif
  have_cuda = get_option('cuda').require(cuda_obstacle == '', error_message: cuda_obstacle).allowed()
  if have_cuda
    cuda_headers = declare_dependency(compile_args: cuda_include_args)
  else
    message('CUDA is off: ' + cuda_obstacle)
  endif
endif
have_nccl = get_option('nccl').require(have_cuda, error_message: 'nccl needs cuda').allowed()
have_nccl = have_nccl and cc.has_header('nccl.h', dependencies: cuda_headers,
                                        required: get_option('nccl'))

subdir('include')
subdir('src/cmake')

# Each transport adds its name and sources to libtutti.
transports = []
public_transports = []
library_sources = []
subdir('transports/shm')
if have_cuda
  subdir('src/device/cuda')
  subdir('transports/cuda_ipc')
  subdir('transports/multicast')
  subdir('transports/nccl')
endif
subdir('src')
if mpi.found()
  subdir('transports/mpi')
endif
subdir('src/clients/nccl')
subdir('src/clients/common')
subdir('src/clients/cli')
if get_option('torch').enabled()
  subdir('src/clients/torch')
endif
subdir('bench')

cmocka = dependency('cmocka', required: get_option('tests').disable_auto_if(meson.is_subproject()))
if cmocka.found()
  subdir('tests')
  if mpi.found()
    subdir('docs/examples')
  endif
endif

summary({'CUDA': have_cuda, 'MPI': mpi.found(), 'NCCL': have_nccl, 'drop-in': have_drop_in,
         'tests': cmocka.found()},
        bool_yn: true)
