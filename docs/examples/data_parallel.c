/* Data-parallel training with cudart and MPI: a linear model, and a GPU for each rank.

       cc data_parallel.c -o train $(pkg-config --cflags --libs tutti-mpi tutti-cudart ompi-c)
       mpirun -np 4 ./train

   For MPICH, name mpich in place of ompi-c. All steps are queued on one stream, and the host waits
   only at the end. Host functions stand where your kernels would, so that no nvcc is needed. */
#include <stdio.h>
#include <string.h>

#include <cuda_runtime_api.h>
#include <tutti/mpi.h>

enum { FEATURES = 64, BATCH = 128, STEPS = 150 };

struct model {
    float weights[FEATURES], gradient[FEATURES], loss;
    unsigned seed; /* of this rank's share of the data */
};

static void check(int succeeded, const char *reason) {
    if (!succeeded) {
        fprintf(stderr, "%s\n", reason);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static void cuda(cudaError_t error) {
    check(error == cudaSuccess, cudaGetErrorString(error));
}

static void tutti(tutti_status status) {
    check(status == TUTTI_OK, tutti_last_error());
}

static float draw(unsigned *seed) {
    *seed = *seed * 1664525 + 1013904223;
    return (float)(*seed >> 8) / (1 << 23) - 1;
}

/* The data's true weights are 0, 1, 2 and so on. */
static void backward(void *argument) {
    struct model *model = argument;
    memset(model->gradient, 0, sizeof model->gradient);
    model->loss = 0;
    for (int sample = 0; sample < BATCH; sample++) {
        float input[FEATURES], error = 0;
        for (int i = 0; i < FEATURES; i++) {
            input[i] = draw(&model->seed);
            error += (model->weights[i] - (float)i) * input[i];
        }
        for (int i = 0; i < FEATURES; i++)
            model->gradient[i] += 2 * error * input[i] / BATCH;
        model->loss += error * error / BATCH;
    }
}

static void update(void *argument) {
    struct model *model = argument;
    for (int i = 0; i < FEATURES; i++)
        model->weights[i] -= 0.3F * model->gradient[i];
}

static void train(tutti_comm *comm, struct model *model, cudaStream_t stream) {
    const size_t bytes = sizeof model->gradient;
    void *gradient;
    cuda(cudaMalloc(&gradient, bytes));
    for (int step = 0; step < STEPS; step++) {
        cuda(cudaLaunchHostFunc(stream, backward, model));
        cuda(cudaMemcpyAsync(gradient, model->gradient, bytes, cudaMemcpyHostToDevice, stream));
        tutti(tutti_allreduce(comm, gradient, gradient, FEATURES, TUTTI_F32, TUTTI_AVG, stream));
        cuda(cudaMemcpyAsync(model->gradient, gradient, bytes, cudaMemcpyDeviceToHost, stream));
        cuda(cudaLaunchHostFunc(stream, update, model));
    }
    cuda(cudaStreamSynchronize(stream));
    /* A failed call releases its stream too, so ask before you trust the weights. */
    tutti(tutti_comm_status(comm));
    cuda(cudaFree(gradient));
}

int main(int argc, char **argv) {
    tutti_comm *comm;
    struct model *model;
    cudaStream_t stream;
    MPI_Init(&argc, &argv);
    tutti(tutti_comm_create_mpi(MPI_COMM_WORLD, TUTTI_ANY_GPU, NULL, &comm));
    cuda(cudaSetDevice(tutti_comm_device(comm)));
    cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    cuda(cudaMallocHost((void **)&model, sizeof *model));
    *model = (struct model){.seed = (unsigned)tutti_comm_rank(comm) + 1};

    train(comm, model, stream);

    struct model first = *model;
    MPI_Bcast(first.weights, FEATURES, MPI_FLOAT, 0, MPI_COMM_WORLD);
    for (int i = 0; i < FEATURES; i++)
        check(first.weights[i] == model->weights[i], "the ranks' weights differ");
    check(model->loss < 1e-6F, "the model did not learn");
    if (tutti_comm_rank(comm) == 0)
        printf("%d steps on %d ranks: loss %g, and the same weights on all\n", STEPS,
               tutti_comm_size(comm), model->loss);

    cuda(cudaFreeHost(model));
    cuda(cudaStreamDestroy(stream));
    tutti_comm_destroy(comm);
    return MPI_Finalize();
}
