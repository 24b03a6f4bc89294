# The Python package. pyproject.toml builds `tutti-torch`, and packs what has this tag.
packed = {'install': true, 'install_tag': 'python-runtime'}

add_languages('cpp', native: false)
python = import('python').find_installation(pure: false)
package = python.get_install_dir() / 'tutti_torch'

torch = run_command(python, '-B', files('pip/find_torch.py'), check: true).stdout().strip().split('\n')
if torch.length() != 3
  error('@0@ has no PyTorch; install one first'.format(python.full_path()))
elif not torch[0].version_compare('>= 2.11')
  error('the backend needs PyTorch 2.11 or later, and this is ' + torch[0])
endif
configure_file(input: 'torch-version.in', output: 'torch-version',
               configuration: {'version': torch[0]}, install_dir: package, kwargs: packed)

# It needs no path to PyTorch's libraries, which `import torch` has loaded.
torch_targets = [python.extension_module(
    '_backend', 'extension.cpp',
    cpp_args: ['-isystem' + torch[1], '-Wno-unused-parameter'],
    link_args: [torch[2] / 'libc10.so', torch[2] / 'libtorch_cpu.so'],
    include_directories: source_include, dependencies: [tutti_dep, threads],
    override_options: ['cpp_std=c++20', 'optimization=1', 'debug=false'],
    build_rpath: '$ORIGIN/lib', install_rpath: '$ORIGIN/lib',
    subdir: 'tutti_torch', kwargs: packed)]
install_subdir('tutti_torch', install_dir: python.get_install_dir(),
               exclude_directories: '__pycache__', install_tag: packed['install_tag'])

# A wheel has no links, and its bin/ is at no fixed distance. So the package holds a prefix of its
# own, of copies that are named as the loader wants them.
major = meson.project_version().split('.')[0]
copies = [[libtutti, 'lib', 'libtutti.so.' + major, '$ORIGIN'],
          [tutti_command, 'bin', 'tutti', '$ORIGIN/../lib']]
if mpi.found()
  copies += [[libtutti_mpi, 'lib', 'libtutti-mpi.so.' + major, '$ORIGIN']]
  torch_targets += shared_module('tutti-torch-mpi', 'mpi.c', dependencies: tutti_mpi_dep,
                                 build_rpath: '$ORIGIN', install_rpath: '$ORIGIN',
                                 install_dir: package / 'lib', kwargs: packed)
endif
if get_variable('have_drop_in', false)
  foreach name : ['libnccl.so.2', 'libtutti-nccl.so']
    copies += [[drop_in, 'lib/tutti', name, '$ORIGIN/..']]
  endforeach
endif
patchelf = find_program('patchelf')
foreach copy : copies
  torch_targets += custom_target(
      'packed-' + copy[2], input: copy[0], output: copy[2],
      command: [patchelf, '--add-rpath', copy[3], '--output', '@OUTPUT@', '@INPUT@'],
      install_dir: package / copy[1], kwargs: packed)
endforeach
alias_target('tutti-torch', torch_targets)
