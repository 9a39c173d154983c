/* Tells whether mpirun started this process, without loading MPI, and loads the transport if so. */
#ifndef NEAP_DISTRIBUTED_MPI_LAUNCHER_H
#define NEAP_DISTRIBUTED_MPI_LAUNCHER_H

#include "distributed/transport.h"

enum { SIZE_UNKNOWN = 0 };

/* What a launcher says in the environment. Without one it is rank 0 of 1. */
struct launch {
    int rank, size;
    bool lacks_mpi; /* it gave the processes no way to find each other */
};

struct launch find_launch(void);

/* NULL on failure, with the cause in `why`. */
struct transport *open_transport(struct launch launch, const struct transport_entry **entry,
                                 char why[TRANSPORT_TEXT_BYTES]);

#endif
