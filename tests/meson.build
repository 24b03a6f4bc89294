subdir('reduce')
if have_cuda
  subdir('sim')
endif
