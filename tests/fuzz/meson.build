# libFuzzer targets, which `run` builds. They need clang, and no GPU code.
fuzz_flags = ['-fsanitize=fuzzer,address,undefined', '-fno-sanitize-recover=all']
if have_cuda or cc.get_id() != 'clang'
  subdir_done()
endif

parser_sources = files('../../src/device/host/memfd.c')
foreach source : library_sources
  folder = fs.parent(source)
  if fs.name(folder) == 'base' or fs.name(fs.parent(folder)) == 'control'
    parser_sources += source
  endif
endforeach
parsers = static_library('parsers', parser_sources, c_args: fuzz_flags,
                         include_directories: [public_include, source_include],
                         override_options: ['optimization=1'], build_by_default: false)

# messages.c stands in for these.
message_wraps = []
foreach name : ['listener_open', 'listener_open_tcp', 'listener_accept', 'dialer_start',
                'dialer_advance', 'addresses_find', 'addresses_are_here', 'clock_now', 'nanosleep',
                'ppoll', 'syscall', 'process_wake', 'malloc']
  message_wraps += '-Wl,--wrap=' + name
endforeach

foreach name, sources : {'settings': ['settings.c'], 'messages': ['messages.c', 'creation.c', 'links.c']}
  executable(name, 'main.c', sources, c_args: fuzz_flags,
             link_args: [fuzz_flags, name == 'messages' ? message_wraps : []],
             link_with: parsers, dependencies: [threads, dl],
             include_directories: [public_include, source_include, tests_include],
             implicit_include_directories: false,
             override_options: ['optimization=1', 'b_lundef=false'], build_by_default: false)
endforeach
