/* Creates host streams on demand, and keeps a few idle ones. */
#include "host_streams.hpp"

#include <deque>
#include <memory>
#include <mutex>
#include <utility>

#include <pthread.h>

#include "error.hpp"

namespace tutti {
namespace {

constexpr size_t max_idle_streams = 4;

struct StreamPool {
    std::mutex mutex;
    tutti_device *host = nullptr;
    std::deque<tutti_stream> idle; /* the oldest first */
};

/* Never destroyed, since threads may outlive the statics. A forked child starts a new one. */
StreamPool *stream_pool = new StreamPool;
[[maybe_unused]] const int renews_stream_pool =
    pthread_atfork(nullptr, nullptr, [] { stream_pool = new StreamPool; });

} // namespace

tutti_stream take_host_stream() {
    std::lock_guard lock(stream_pool->mutex);
    if (!stream_pool->host)
        check(tutti_device_open(TUTTI_HOST, &stream_pool->host));
    tutti_stream stream = nullptr;
    if (stream_pool->idle.empty()) {
        check(tutti_stream_create(stream_pool->host, &stream));
    } else {
        stream = stream_pool->idle.back();
        stream_pool->idle.pop_back();
    }
    return stream;
}

/* Destroying a stream waits for its thread, which may be in here too. Each destroys only a stream
   that was returned before its own, so no two wait for each other. */
void return_host_stream(tutti_stream stream) {
    std::unique_lock lock(stream_pool->mutex);
    stream_pool->idle.push_back(stream);
    if (stream_pool->idle.size() <= max_idle_streams)
        return;
    tutti_stream oldest = stream_pool->idle.front();
    stream_pool->idle.pop_front();
    lock.unlock();
    tutti_stream_destroy(stream_pool->host, oldest);
}

void run_on_host_stream(tutti_stream stream, std::function<void()> task) {
    if (!stream)
        return task();
    using Task = std::function<void()>;
    auto run = [](void *queued) { (*std::unique_ptr<Task>(static_cast<Task *>(queued)))(); };
    auto *queued = new Task(std::move(task));
    if (tutti_stream_call(stream_pool->host, stream, run, queued) != TUTTI_OK) {
        tutti_stream_synchronize(stream_pool->host, stream);
        run(queued);
    }
}

} // namespace tutti
