# Suites: host, sim (simulated GPUs), gpu (real ones), and long, which runs only when it is named.
add_test_setup('default', exclude_suites: 'long', is_default: true)

tests_include = include_directories('.')

have_sim = false
if have_cuda
  subdir('sim')
  subdir('driver')
endif
subdir('support')
subdir('unit')
subdir('model')
subdir('reduce')
subdir('conformance')
subdir('api')
subdir('perf')
if mpi.found()
  subdir('mpi')
endif
if have_sim
  subdir('mutants')
endif
subdir('hardware')
