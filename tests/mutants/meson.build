# For `run`, which compiles its changed kernels as the simulation's own are. One word to a line.
configure_file(output: 'kernel-command', command: ['printf', '%s\n'] + sim_kernel_command,
               capture: true)
