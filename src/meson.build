sources_by_folder = {
  'api': ['buffer.c', 'buffer_calls.c', 'collectives.c', 'comm.c', 'create.c', 'device.c',
    'event.c', 'failure.c', 'id.c', 'layout.c', 'local.c', 'memory.c', 'norm.c', 'observe.c', 'op.c',
    'experts.c', 'mixed.c', 'registration.c', 'request.c', 'workspace.c'],
  'buffer': ['allocation.c', 'buffer.c', 'launch_hooks.c', 'tracker.c', 'use.c'],
  'core': ['host_queue.c', 'call.c', 'comm.c', 'connect.c', 'group.c', 'group_start.c',
    'local.c', 'plugins.c', 'route.c', 'route_open.c', 'route_table.c', 'shrink.c', 'split.c',
    'composed.c', 'grow.c', 'mixed.c', 'routed.c', 'submit.c', 'tuning.c'],
  'core/memory': ['shared_va.c', 'free_list.c', 'heap.c', 'mapping.c', 'vote.c',
    'slab.c'],
  'core/observe': ['job_analysis.c', 'job_metrics.c', 'job_report.c', 'jobs.c', 'observer.c',
    'report.c', 'stamps.c', 'status_page.c', 'status_read.c', 'summary.c', 'summary_parts.c',
    'timeline.c', 'trace.c', 'trace_file.c'],
  'core/request': ['any_source.c', 'io.c', 'protocol.c', 'request.c', 'thread.c', 'timeouts.c',
                   'transfer.c'],
  'core/net': ['adapter.c', 'batch.c', 'chain.c', 'check_collective.c', 'check_transfers.c',
               'count_sketch.c', 'exchange.c', 'fusion.c', 'label.c', 'local_phase.c', 'loopback.c',
               'node_path.c', 'peer_calls.c', 'pipeline.c', 'plan.c', 'progress.c',
               'progress_wait.c', 'proxy.c', 'registration.c', 'rounds.c', 'small.c', 'staging.c',
               'steps.c', 'submit.c', 'transfers.c'],
  'control/sock': ['address.c', 'conn.c', 'dialer.c', 'handshake.c', 'listener.c'],
  'control/boot': ['home.c', 'id.c', 'layout.c', 'rendezvous.c'],
  'control/oob': ['bootstrap.c', 'catch_up.c', 'connections.c', 'context.c', 'links.c',
    'node_sockets.c', 'oob.c', 'peers.c'],
  'control/health': ['analysis.c', 'backlog.c', 'call_log.c', 'cross_check.c', 'deadlock.c',
    'diagnose.c', 'explain.c', 'heartbeat.c', 'liveness.c', 'monitor.c', 'news.c', 'node_health.c',
    'signature.c', 'snapshot.c', 'stragglers.c'],
  'control/shrink': ['agree.c', 'coordinator.c', 'node_agree.c', 'probe.c', 'quorum.c'],
  'device': ['sync_point.c', 'shared.c'],
  'device/host': ['device.c', 'local.c', 'memfd.c', 'queue.c', 'routed.c', 'stream.c', 'work.c'],
  'base': ['collective.c', 'daemon.c', 'defaults.c', 'descriptors.c', 'error.c', 'fiber.c',
    'handle.c', 'log.c', 'nccl_variables.c', 'parse.c', 'pci.c', 'process.c', 'profile.c',
    'range_tree.c', 'settings.c', 'settings_table.c',
    'siphash.c', 'stderr.c', 'text.c', 'types.c', 'version.c', 'work_queue.c',
    'worker.c'],
}
# The other libraries that have deadlines build it too.
clock_source = files('base/clock.c')
library_sources += clock_source
foreach folder, names : sources_by_folder
  foreach name : names
    library_sources += files(folder / name)
  endforeach
endforeach
if not have_cuda
  library_sources += files('device/cuda/absent.c', 'device/cuda/multicast_absent.c')
endif
have_nvtx = have_cuda and cc.has_header('nvtx3/nvToolsExt.h', dependencies: cuda_headers)
library_sources += files(have_nvtx ? 'device/cuda/nvtx.c' : 'device/nvtx_absent.c')
public_declarations = ''
public_addresses = ''
foreach name : public_transports
  public_declarations += 'extern const tutti_transport @0@;'.format(name)
  public_addresses += '&@0@, '.format(name)
endforeach
library_sources += configure_file(
    input: 'core/transport_list.c.in',
    output: 'transport_list.c',
    configuration: {'transports': ', '.join(transports), 'addresses': '&' + ', &'.join(transports),
                    'public_declarations': public_declarations,
                    'public_addresses': public_addresses})
library_parts = []
subdir('reduce')

# Unit tests link to this, to reach what the shared library hides. A wide load of fields that were
# just stored one by one waits for all earlier stores, and so for the last call's flag to go out.
internals = static_library('internals', library_sources,
                           c_args: '-fno-tree-slp-vectorize',
                           link_whole: library_parts,
                           include_directories: [public_include, source_include],
                           dependencies: [threads, dl, cuda_headers],
                           gnu_symbol_visibility: 'hidden',
                           pic: true)
internals_dep = declare_dependency(link_with: internals,
                                   include_directories: [public_include, source_include],
                                   dependencies: [threads, dl])

libtutti = shared_library('tutti',
                          link_whole: internals,
                          dependencies: [threads, dl],
                          # Its detached threads may outlive a dlclose.
                          link_args: ['-Wl,-Bsymbolic-functions', '-Wl,-z,nodelete',
                                      '-Wl,--version-script=' + meson.current_source_dir() / 'tutti.map'],
                          link_depends: 'tutti.map',
                          version: meson.project_version(),
                          install: true)
tutti_dep = declare_dependency(link_with: libtutti, include_directories: public_include)
meson.override_dependency('tutti', tutti_dep)
pkgconfig.generate(libtutti, description: 'Collective communication on GPUs and host memory')

# Meson's option pkgconfig.relocatable would refuse a libdir outside the prefix.
if not fs.is_absolute(get_option('libdir'))
  meson.add_install_script('relocate-pkgconfig', get_option('libdir') / 'pkgconfig',
                           install_tag: 'devel')
endif
