/* The launchers of Open MPI, MPICH and Slurm. */
#include "distributed/mpi_launcher.h"

#include "runtime/context.h"
#include "runtime/devices/plugin.h"

#include <limits.h>
#include <stdlib.h>

_Static_assert((int)TRANSPORT_TEXT_BYTES == DEVICE_TEXT_BYTES, "plugin_load writes the latter");

static const struct plugin_kind mpi_plugin = {
    .title = "MPI",
    .file = "libneap-mpi.so",
    .variable = "NEAP_MPI_PLUGIN",
    .symbol = TRANSPORT_ENTRY_NAME,
    .remedy = "build neap with MPI's headers installed, or run it without mpirun",
    .interface_bytes = sizeof(struct transport)};

static int number_in(const char *variable, int otherwise) {
    const char *text = variable ? getenv(variable) : NULL;
    long number = text && *text ? strtol(text, NULL, 10) : -1;
    return number >= 0 && number <= INT_MAX ? (int)number : otherwise;
}

/* A batch script has its job's count of tasks too, but is alone, and in no step. */
static struct launch find_plain_srun(void) {
    int rank = number_in("SLURM_PROCID", -1);
    bool is_in_step = rank > 0 || getenv("SLURM_STEP_ID");
    int size = number_in("SLURM_STEP_NUM_TASKS", is_in_step ? number_in("SLURM_NTASKS", 1) : 1);
    return rank >= 0 && size > 1 ? (struct launch){rank, size, true} : (struct launch){0, 1, false};
}

struct launch find_launch(void) {
    static const struct {
        const char *rank, *size;
    } launchers[] = {
        {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
        {"PMI_RANK", "PMI_SIZE"}, /* MPICH's, Intel's, and srun --mpi=pmi2 */
        {"PMIX_RANK", NULL},      /* srun --mpi=pmix */
    };
    for (int i = 0; i < COUNT_OF(launchers); i++) {
        int rank = number_in(launchers[i].rank, -1);
        if (rank >= 0)
            return (struct launch){rank, number_in(launchers[i].size, SIZE_UNKNOWN), false};
    }
    return find_plain_srun();
}

struct transport *open_transport(struct launch launch, const struct transport_entry **entry,
                                 char why[TRANSPORT_TEXT_BYTES]) {
    if (launch.lacks_mpi) {
        (void)snprintf(why, TRANSPORT_TEXT_BYTES,
                       "srun started %d tasks without PMI: use srun --mpi=pmix or mpirun, or unset "
                       "SLURM_PROCID if each is a run of its own",
                       launch.size);
        return NULL;
    }
    void *library = NULL;
    *entry = plugin_load(&mpi_plugin, &library, why);
    plugin_unload(library); /* its code stays all the same */
    struct transport *transport = *entry ? (*entry)->open(why) : NULL;
    if (!transport || (transport->rank == launch.rank &&
                       (transport->size == launch.size || launch.size == SIZE_UNKNOWN)))
        return transport;
    /* Under another MPI's launcher each process finds itself alone. */
    (void)snprintf(why, TRANSPORT_TEXT_BYTES,
                   "MPI finds %d process%s, which is not what the launcher started: use the mpirun "
                   "of the MPI that neap was built with",
                   transport->size, transport->size == 1 ? "" : "es");
    (*entry)->close(transport, false);
    return NULL;
}
