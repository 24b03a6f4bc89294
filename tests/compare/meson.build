python = find_program('python3')
compare_env = {'PYTHONDONTWRITEBYTECODE': '1', 'PYTHONPATH': meson.project_source_root() / 'bench'}
test('compare-tables', python, args: files('tables.py'), env: compare_env, suite: 'host')
test('compare-sizes', python, args: files('sizes.py'), env: compare_env, suite: 'host')
if mpi.found()
  test('compare-host', find_program('host.sh'), args: [meson.project_build_root(), tampered_perf],
       env: compare_env, depends: tutti_perf, suite: 'host', timeout: 300)
endif
if mpi.found() and have_sim and have_nccl
  test('compare-sim', find_program('gpu.sh'),
       args: [meson.project_build_root(), sim_kernels, touch_kernel, cublas_double],
       env: compare_env + sim_env, depends: [tutti_perf, perf_names, sim_depends], suite: 'long',
       timeout: 600)
endif
