# A user's project, to which ../subproject adds a wrap and the README's example.
project('outside', 'c')
executable('sum', 'sum.c', dependencies: dependency('tutti'))
executable('allreduce', 'allreduce.c', dependencies: dependency('tutti-mpi'))
