/* The transport on MPI, which is built as libneap-mpi.so. */
#include "distributed/transport.h"

#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

struct mpi_transport {
    struct transport transport;
    MPI_Comm world; /* a copy, so that our messages never meet the program's */
    MPI_Request request;
    bool has_started_mpi;
};

static bool check(struct mpi_transport *self, const char *call, int code) {
    if (code == MPI_SUCCESS)
        return true;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    MPI_Error_string(code, text, &length);
    (void)snprintf(self->transport.failure, TRANSPORT_TEXT_BYTES, "%s failed: %.200s", call, text);
    return false;
}

#define CALL(self, function, ...) check(self, #function, function(__VA_ARGS__))

static bool start_mpi(struct mpi_transport *self) {
    int is_running = 0, has_ended = 0, thread_level = 0;
    MPI_Initialized(&is_running);
    MPI_Finalized(&has_ended);
    if (has_ended) {
        (void)snprintf(self->transport.failure, TRANSPORT_TEXT_BYTES,
                       "MPI has ended, and cannot start again in this process");
        return false;
    }
    self->has_started_mpi = !is_running;
    return is_running ||
           CALL(self, MPI_Init_thread, NULL, NULL, MPI_THREAD_SERIALIZED, &thread_level);
}

/* A launcher may bind each rank to cores of its own, several to one socket, or none at all. */
static bool count_core_sharers(struct mpi_transport *self, MPI_Comm machine) {
    cpu_set_t own;
    if (sched_getaffinity(0, sizeof own, &own) != 0)
        CPU_ZERO(&own);
    for (int rank = 0; rank < self->transport.local_size; rank++) {
        cpu_set_t common = own;
        if (!CALL(self, MPI_Bcast, &common, (int)sizeof common, MPI_BYTE, rank, machine))
            return false;
        CPU_AND(&common, &common, &own);
        self->transport.core_sharers += CPU_COUNT(&common) > 0 || CPU_COUNT(&own) == 0;
    }
    return true;
}

static bool survey_machine(struct mpi_transport *self) {
    MPI_Comm machine;
    return CALL(self, MPI_Comm_split_type, self->world, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL,
                &machine) &&
           CALL(self, MPI_Comm_rank, machine, &self->transport.local_rank) &&
           CALL(self, MPI_Comm_size, machine, &self->transport.local_size) &&
           count_core_sharers(self, machine) && CALL(self, MPI_Comm_free, &machine);
}

static struct transport *open_mpi(char why[TRANSPORT_TEXT_BYTES]) {
    struct mpi_transport *self = calloc(1, sizeof *self);
    if (!self) {
        (void)snprintf(why, TRANSPORT_TEXT_BYTES, "the host is out of memory");
        return NULL;
    }
    self->request = MPI_REQUEST_NULL;
    if (start_mpi(self) && CALL(self, MPI_Comm_dup, MPI_COMM_WORLD, &self->world) &&
        CALL(self, MPI_Comm_set_errhandler, self->world, MPI_ERRORS_RETURN) &&
        CALL(self, MPI_Comm_rank, self->world, &self->transport.rank) &&
        CALL(self, MPI_Comm_size, self->world, &self->transport.size) && survey_machine(self))
        return &self->transport;
    (void)snprintf(why, TRANSPORT_TEXT_BYTES, "%s", self->transport.failure);
    free(self);
    return NULL;
}

static struct mpi_transport *self_of(struct transport *transport) {
    return (struct mpi_transport *)transport;
}

/* MPI_Finalize waits for every rank. A process that ends without it has mpirun end the job. */
static void close_mpi(struct transport *transport, bool is_together) {
    struct mpi_transport *self = self_of(transport);
    if (is_together)
        MPI_Comm_free(&self->world);
    if (is_together && self->has_started_mpi)
        MPI_Finalize();
    free(self);
}

static MPI_Datatype type_of(struct combination combination) {
    switch (combination.dtype) {
    case NEAP_F32: return MPI_FLOAT;
    case NEAP_F64: return MPI_DOUBLE;
    case NEAP_I64: return MPI_INT64_T;
    default: return MPI_UINT8_T;
    }
}

static MPI_Op op_of(struct combination combination) {
    return combination.rule == COMBINE_SUM ? MPI_SUM : MPI_MAX;
}

static bool combine(struct transport *transport, struct combination combination) {
    struct mpi_transport *self = self_of(transport);
    return CALL(self, MPI_Allreduce, MPI_IN_PLACE, combination.values, combination.count,
                type_of(combination), op_of(combination), self->world);
}

/* NOLINTBEGIN(*MPI-Checker): it cannot follow a request from one function to another */
static bool start(struct transport *transport, struct combination combination) {
    struct mpi_transport *self = self_of(transport);
    return CALL(self, MPI_Iallreduce, MPI_IN_PLACE, combination.values, combination.count,
                type_of(combination), op_of(combination), self->world, &self->request);
}

static bool advance(struct transport *transport) {
    struct mpi_transport *self = self_of(transport);
    int is_done = 0;
    return CALL(self, MPI_Test, &self->request, &is_done, MPI_STATUS_IGNORE);
}

static bool finish(struct transport *transport) {
    struct mpi_transport *self = self_of(transport);
    return CALL(self, MPI_Wait, &self->request, MPI_STATUS_IGNORE);
}
/* NOLINTEND(*MPI-Checker) */

NEAP_API const struct transport_entry TRANSPORT_ENTRY = {
    .stamp = {NEAP_VERSION_TEXT, sizeof(struct transport)},
    .open = open_mpi,
    .close = close_mpi,
    .combine = combine,
    .start = start,
    .advance = advance,
    .finish = finish,
};
