/* A program that starts and ends MPI itself, and has a message of its own waiting meanwhile. */
#include <mpi.h>
#include <neap.h>

static double sum_of_ranks(void) {
    neap_team *team = neap_join();
    neap_ctx *ctx = neap_open(.team = team, .device = "reference");
    double sum = 10 + neap_team_rank(team);
    if (neap_team_sum(ctx, &sum, 1) != NEAP_OK)
        (void)fprintf(stderr, "%s\n", neap_message(ctx));
    neap_close(ctx);
    neap_leave(team);
    return sum;
}

int main(int argc, char **argv) {
    int rank = 0, product = 0;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    product = rank + 2;
    MPI_Iallreduce(MPI_IN_PLACE, &product, 1, MPI_INT, MPI_PROD, MPI_COMM_WORLD, &request);
    double first = sum_of_ranks(), second = sum_of_ranks();
    MPI_Wait(&request, MPI_STATUS_IGNORE); /* NOLINT(*MPI-Checker): it knows no MPI_Iallreduce */
    MPI_Finalize();

    neap_team *too_late = neap_join();
    if (rank == 0)
        printf("%g %g %d\n%s\n", first, second, product, neap_team_message(too_late));
    neap_leave(too_late);
    return 0;
}
