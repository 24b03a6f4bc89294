/* Marks batches on their streams, and finds the one that is running. */
#include "stopwatch.h"

#include "base/clock.h"
#include "base/error.h"

/* In nanoseconds. So soon after a batch, the caller can have queued no kernel of its own. */
enum { LESS_THAN_A_LAUNCH = 2500, MOST_BATCHES = 16 };

enum { WORD_IDLE, WORD_RAISED, WORD_SEEN };

tutti_status stopwatch_open(struct stopwatch *stopwatch, _Atomic uint32_t *words) {
    tutti_status status = TUTTI_OK;
    stopwatch->words = words;
    for (struct lap *lap = stopwatch->laps; lap < stopwatch->laps + STOPWATCH_LAPS; lap++) {
        TRY(CU(EventCreate, &lap->start, CU_EVENT_DISABLE_TIMING));
        TRY(CU(EventCreate, &lap->end, CU_EVENT_DISABLE_TIMING));
    }
done:
    return status;
}

void stopwatch_close(struct stopwatch *stopwatch) {
    for (struct lap *lap = stopwatch->laps; lap < stopwatch->laps + STOPWATCH_LAPS; lap++) {
        if (lap->start)
            cu.EventDestroy(lap->start);
        if (lap->end)
            cu.EventDestroy(lap->end);
    }
}

static struct lap *lap_of(struct stopwatch *stopwatch, uint64_t number) {
    return &stopwatch->laps[number % STOPWATCH_LAPS];
}

static bool is_reached(CUevent event) {
    return cu.EventQuery(event) != CUDA_ERROR_NOT_READY;
}

/* Half of the laps at once, so that few calls pay for the question. It would break another thread's
   capture, if that is in the global mode. */
static bool free_laps(struct stopwatch *stopwatch) {
    uint64_t last = stopwatch->oldest + STOPWATCH_LAPS / 2 - 1;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    if (cu.ThreadExchangeStreamCaptureMode(&mode) != CUDA_SUCCESS)
        return false;
    bool has_ended = is_reached(lap_of(stopwatch, last)->end);
    cu.ThreadExchangeStreamCaptureMode(&mode);
    if (has_ended)
        stopwatch->oldest = last + 1;
    return has_ended;
}

static tutti_status write_word(CUstream stream, _Atomic uint32_t *word, uint32_t value) {
    return CU(StreamWriteValue32, stream, (CUdeviceptr)word, value, CU_STREAM_WRITE_VALUE_DEFAULT);
}

static tutti_status start_captured(struct stopwatch *stopwatch, CUstream stream, cuuint64_t id,
                                   tutti_mark mark, bool in_any_case) {
    stopwatch->open_word = NULL;
    if (!in_any_case && stopwatch->words_taken > 0 && id == stopwatch->last_capture)
        return TUTTI_OK;
    stopwatch->last_capture = id;
    size_t index = stopwatch->words_taken++ % STOPWATCH_WORDS;
    mark_store(&stopwatch->word_marks[index], mark);
    stopwatch->open_word = &stopwatch->words[index];
    return write_word(stream, stopwatch->open_word, WORD_RAISED);
}

/* The newest lap grows to cover a batch that follows it at once, or if the GPU is far behind. */
static bool starts_lap(struct stopwatch *stopwatch, CUstream stream) {
    if (stream == stopwatch->last_stream && stopwatch->batches < MOST_BATCHES &&
        clock_now() - stopwatch->stopped_at < LESS_THAN_A_LAUNCH)
        return false;
    return stopwatch->next - stopwatch->oldest < STOPWATCH_LAPS || free_laps(stopwatch);
}

tutti_status stopwatch_start(struct stopwatch *stopwatch, CUstream stream, tutti_mark mark,
                             bool in_any_case) {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t id = 0;
    tutti_status status = CU(StreamGetCaptureInfo, stream, &capture, &id, NULL, NULL, NULL);
    if (status != TUTTI_OK)
        return status;
    stopwatch->is_captured = capture != CU_STREAM_CAPTURE_STATUS_NONE;
    if (stopwatch->is_captured)
        return start_captured(stopwatch, stream, id, mark, in_any_case);
    if (!starts_lap(stopwatch, stream)) {
        stopwatch->batches += stopwatch->batches < MOST_BATCHES;
        return TUTTI_OK;
    }
    stopwatch->open_lap = stopwatch->next;
    stopwatch->batches = 1;
    mark_store(&lap_of(stopwatch, stopwatch->open_lap)->mark, mark);
    return CU(EventRecord, lap_of(stopwatch, stopwatch->open_lap)->start, stream);
}

tutti_status stopwatch_stop(struct stopwatch *stopwatch, CUstream stream) {
    if (stopwatch->is_captured)
        return stopwatch->open_word ? write_word(stream, stopwatch->open_word, WORD_IDLE)
                                    : TUTTI_OK;
    tutti_status status = CU(EventRecord, lap_of(stopwatch, stopwatch->open_lap)->end, stream);
    atomic_store_explicit(&stopwatch->next, stopwatch->open_lap + 1, memory_order_release);
    stopwatch->last_stream = stream;
    stopwatch->stopped_at = clock_now();
    return status;
}

/* From 1, or 0 if none runs. Laps end in order, since NCCL runs one batch at a time. If laps are
   reused meanwhile the answer may be wrong, but the next one then differs. */
static uint64_t running_lap(struct stopwatch *stopwatch) {
    uint64_t first = stopwatch->oldest, end = stopwatch->next;
    if (first >= end || is_reached(lap_of(stopwatch, end - 1)->end))
        return 0;
    for (uint64_t last = end - 1; first < last;) {
        uint64_t middle = first + (last - first) / 2;
        if (is_reached(lap_of(stopwatch, middle)->end))
            first = middle + 1;
        else
            last = middle;
    }
    return is_reached(lap_of(stopwatch, first)->start) ? first + 1 : 0;
}

int64_t stopwatch_read(struct stopwatch *stopwatch, int64_t now, tutti_mark *mark) {
    uint64_t lap = running_lap(stopwatch);
    if (lap == 0 || lap != stopwatch->seen_lap)
        stopwatch->lap_seen_at = now;
    stopwatch->seen_lap = lap;
    int64_t earliest = stopwatch->lap_seen_at;
    *mark = mark_load(&lap_of(stopwatch, lap - 1)->mark);
    /* Every replay writes the same values, so only our own mark tells one from the next. */
    for (int i = 0; i < STOPWATCH_WORDS; i++) {
        uint32_t word = stopwatch->words[i];
        if (word == WORD_SEEN && stopwatch->words_seen_at[i] < earliest) {
            earliest = stopwatch->words_seen_at[i];
            *mark = mark_load(&stopwatch->word_marks[i]);
        }
        if (word == WORD_RAISED &&
            atomic_compare_exchange_strong(&stopwatch->words[i], &word, WORD_SEEN))
            stopwatch->words_seen_at[i] = now;
    }
    return now - earliest;
}

bool stopwatch_is_held_up(struct stopwatch *stopwatch) {
    uint64_t end = stopwatch->next;
    return end > 0 && !is_reached(lap_of(stopwatch, end - 1)->end);
}

bool stopwatch_sees_replay(const struct stopwatch *stopwatch) {
    for (uint64_t i = 0; i < stopwatch->words_taken && i < STOPWATCH_WORDS; i++)
        if (stopwatch->words[i] != WORD_IDLE)
            return true;
    return false;
}
