// Streams, events and graphs.
//
// All of a process's streams are one queue, run in order. A kernel only moves the queue's clock on by its card's
// `kernel_us`. A collective waits for other ranks, so a thread runs the queue, and the host goes on as with a GPU.
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

#include "null.h"

// Tests read these. A graph's replay is one launch, however many kernels it holds.
long null_launches, null_kernels, null_syncs, null_graph_captures, null_graph_launches;

enum { QUEUE_LENGTH = 4096 };
static struct { task *run; void *argument; } queue[QUEUE_LENGTH];
static atomic_long queued, finished;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static _Atomic double busy_until;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

static double next_free_moment(void) { return busy_until > now() ? busy_until : now(); }

static void *run_queue(void *unused) {
  pthread_mutex_lock(&lock);
  for (;;) {
    while (finished == queued) pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
    queue[finished % QUEUE_LENGTH].run(queue[finished % QUEUE_LENGTH].argument);
    pthread_mutex_lock(&lock);
    finished++;
    pthread_cond_broadcast(&changed);
  }
  return NULL;
}

long enqueue(task *run, void *argument) {
  pthread_t thread;
  pthread_mutex_lock(&lock);
  if (queued == 0) pthread_create(&thread, NULL, run_queue, NULL);
  while (queued - finished == QUEUE_LENGTH) pthread_cond_wait(&changed, &lock);
  queue[queued % QUEUE_LENGTH].run = run;
  queue[queued % QUEUE_LENGTH].argument = argument;
  long ticket = ++queued;
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&lock);
  return ticket;
}

long in_turn(task *run, void *argument) {
  if (finished != queued) return enqueue(run, argument);
  run(argument);
  return 0;
}

static void wait_for(long ticket) {
  pthread_mutex_lock(&lock);
  while (finished < ticket) pthread_cond_wait(&changed, &lock);
  pthread_mutex_unlock(&lock);
}

static void sleep_until(double moment) {
  for (double left; (left = moment - now()) > 0;) usleep(left * 1e6);
}

void null_finish_queue(void) { wait_for(queued); }

// Graphs. A capture takes in every stream, and only counts the kernels.
struct CUgraph_st { size_t kernels; };
struct CUgraphExec_st { size_t kernels; };
static cudaGraph_t captured;
static cudaStream_t capturing_stream;

bool is_capturing(void) { return captured; }

static void run_kernels(size_t count) {
  null_launches++;
  null_kernels += count;
  if (current_card()->kernel_seconds) busy_until = next_free_moment() + count * current_card()->kernel_seconds;
}

void occupy(void) { captured ? (void)captured->kernels++ : run_kernels(1); }

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
  null_graph_captures++;
  capturing_stream = stream;
  return captured = calloc(1, sizeof *captured), cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
  return *graph = captured, captured = NULL, cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
  return *status = captured ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone, cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *graph, const cudaGraphNode_t **nodes,
                                     const cudaGraphEdgeData **edges, size_t *count) {
  if (id) *id = null_graph_captures;
  if (graph) *graph = captured;
  if (count) *count = 0;
  return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) {
  return *count = graph->kernels, cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *replay, cudaGraph_t graph, unsigned long long flags) {
  *replay = malloc(sizeof **replay);
  return (*replay)->kernels = graph->kernels, cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t replay, cudaStream_t stream) {
  null_graph_launches++;
  forget_values();
  return run_kernels(replay->kernels), cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return free(graph), cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t replay) { return free(replay), cudaSuccess; }

// Streams.
cudaError_t cudaStreamCreate(cudaStream_t *stream) { return *stream = malloc(1), cudaSuccess; }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) { return cudaStreamCreate(stream); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) { return cudaStreamCreate(stream); }
cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) { return *least = 0, *greatest = -5, cudaSuccess; }

// torch sets up a generator for a capture by waiting on another stream, which is allowed.
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return captured && stream != capturing_stream ? cudaSuccess : cudaDeviceSynchronize();
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return finished == queued && busy_until <= now() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaDeviceSynchronize(void) {
  if (captured) return fail(cudaErrorStreamCaptureUnsupported);
  null_syncs++;
  null_finish_queue();
  sleep_until(busy_until);
  return cudaSuccess;
}

// Events.
struct CUevent_st { long ticket; double moment; };

static void stamp(void *argument) {
  cudaEvent_t event = argument;
  if (event->moment < now()) event->moment = now();
}

cudaError_t cudaEventCreate(cudaEvent_t *event) { return *event = calloc(1, sizeof **event), cudaSuccess; }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) { return cudaEventCreate(event); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return in_turn(free, event), cudaSuccess; }
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) { return cudaEventRecord(event, stream); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  event->moment = next_free_moment();
  return event->ticket = in_turn(stamp, event), cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return finished >= event->ticket && event->moment <= now() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  null_syncs++;
  wait_for(event->ticket);
  return sleep_until(event->moment), cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (cudaEventQuery(start) || cudaEventQuery(end)) return fail(cudaErrorNotReady);
  return *milliseconds = 1e3 * (end->moment - start->moment), cudaSuccess;
}
