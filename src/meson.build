library_sources += files(
  'api/collectives.c', 'api/comm.c', 'api/create.c', 'api/layout.c', 'api/op.c',
  'api/buffer.c', 'api/buffer_calls.c', 'api/local.c', 'api/registration.c', 'api/workspace.c',
  'base/worker.c', 'buffer/buffer.c', 'buffer/escort.c', 'core/local.c',
  'base/collective.c', 'base/error.c', 'base/log.c', 'base/parse.c', 'base/settings.c',
  'base/settings_table.c', 'base/defaults.c', 'base/text.c', 'base/types.c', 'base/version.c',
  'control/board.c', 'control/bootstrap.c', 'control/explain.c', 'control/hub.c', 'control/id.c',
  'control/journal.c', 'control/monitor.c', 'control/history.c', 'control/stall.c',
  'control/absence.c', 'control/compare.c', 'control/deadlock.c', 'control/gossip.c',
  'control/hearing.c', 'control/inquest.c', 'control/patrol.c', 'control/testimony.c', 'api/failure.c',
  'control/packet.c', 'control/reception.c',
  'control/address.c', 'control/dial.c', 'control/door.c', 'control/exchange.c', 'control/frame.c',
  'control/heirs.c', 'control/layout.c', 'control/link.c', 'control/registry.c', 'control/relay.c',
  'control/roll_away.c', 'control/roll_call.c', 'control/roll_home.c', 'control/seating.c',
  'control/tree.c', 'control/verdict.c', 'control/wire.c', 'control/world.c',
  'control/caucus.c', 'control/chair.c', 'control/lifeline.c', 'control/quorum.c',
  'control/summit.c', 'core/shrink.c', 'core/stations.c',
  'control/detour.c', 'control/ending.c', 'control/greeting.c', 'control/locker.c',
  'control/mender.c', 'control/sounding.c',
  'base/profile.c', 'core/tuning.c',
  'base/siphash.c', 'core/ratify.c',
  'core/call.c', 'core/comm.c', 'core/connect.c', 'core/group.c', 'core/group_start.c',
  'core/route.c', 'core/slab.c',
  'core/split.c', 'core/submit.c',
  'core/council.c', 'core/heap.c', 'core/holes.c', 'core/mapping.c', 'core/region_index.c',
  'api/device.c', 'api/event.c', 'api/memory.c', 'base/handle.c',
  'buffer/allocation.c', 'buffer/tracker.c', 'buffer/use.c', 'device/marker.c', 'device/shared.c',
  'core/backlog.c', 'core/commons.c', 'device/host/queue.c', 'device/host/stream.c', 'device/host/work.c',
  'core/desk.c', 'core/plugins.c', 'core/route_open.c', 'core/route_table.c',
  'core/wide/adapter.c', 'core/wide/audit.c', 'core/wide/courier.c', 'core/wide/courier_wait.c',
  'core/wide/exchange.c', 'core/wide/label.c', 'core/wide/legs.c', 'core/wide/manifest.c',
  'core/wide/pipeline.c', 'core/wide/plan.c', 'core/wide/steps.c', 'core/wide/submit.c',
  'api/observe.c', 'control/ledger.c', 'control/ledger_read.c', 'core/observe/observer.c',
  'core/observe/report.c', 'core/observe/stamps.c', 'core/observe/timeline.c', 'core/observe/trace.c',
  'core/observe/trace_file.c',
  'device/host/local.c',
  'device/host/device.c', 'device/host/memfd.c',
)
if not have_cuda
  library_sources += files('device/cuda/absent.c', 'device/cuda/multicast_absent.c')
endif
have_nvtx = have_cuda and cc.has_header('nvtx3/nvToolsExt.h', dependencies: cuda_headers)
library_sources += files(have_nvtx ? 'device/cuda/ranges.c' : 'device/ranges_absent.c')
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

# Unit tests link to this, to reach what the shared library hides.
internals = static_library('internals', library_sources,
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
