/* Teams in the library. The scenarios themselves are in ranks/. */
#include "tests/distributed/launch.h"

#include <stdlib.h>

FOLDER_SUITE(team);

TEST(team, without_a_launcher_a_process_is_alone_and_loads_nothing) {
    neap_team *team = neap_join();
    neap_ctx *own = OPEN(.team = team);
    double value = 3;
    cr_expect(neap_team_size(team) == 1 && neap_team_share(team, 5).count == 5);
    cr_expect(neap_team_sum(own, &value, 1) == NEAP_OK && value == 3);
    cr_expect_str_empty(neap_exchange_route(neap_sgd(neap_linear(neap_root(own), "line", 1, 1))));
    close_context(own);
    neap_leave(team);
    EXPECT_REFUSED(neap_team_sum(ctx, NULL, 1), ARGUMENT, "at NULL");

    struct outcome traced = run("LD_DEBUG=files " TINY);
    EXPECT_HAS(traced.err, "libneap.so");
    cr_expect(!strstr(traced.err, "libmpi") && !strstr(traced.err, "libneap-mpi") &&
              !strstr(traced.err, "libnccl"));
}

TEST(team, under_a_launcher_a_missing_plugin_is_an_error_and_not_a_second_run) {
    const char *const launchers[] = {"OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2",
                                     "PMI_RANK=0 PMI_SIZE=2", "PMIX_RANK=1"};
    for (int i = 0; i < LENGTH(launchers); i++)
        EXPECT_EXIT(1, text("%s NEAP_MPI_PLUGIN=absent " TINY, launchers[i]),
                    "one of several processes", "no MPI plug-in");
    output_of("PMI_RANK=0 PMI_SIZE=1 NEAP_MPI_PLUGIN=absent " TINY);

    setenv("PMIX_RANK", "0", true);
    setenv("NEAP_MPI_PLUGIN", "absent", true);
    neap_team *team = neap_join();
    neap_ctx *own = neap_open(.team = team);
    EXPECT_HAS(neap_message(own), "no MPI plug-in");
    neap_close(own);
    neap_leave(team);
}

TEST(team, three_ranks_train_as_one_process_does_and_survive_each_others_failures) {
    require_mpi();
    const char *ran = output_of(MPIRUN "-n 3" RANKS "training failures");
    EXPECT_HAS(ran, "uneven_shares");
    EXPECT_HAS(ran, "a_rank_that_ends_early");
}

TEST(team, a_program_may_start_mpi_itself) {
    require_mpi();
    const char *printed = output_of(MPIRUN "-n 2 \"$TEST_OWN_MPI\"");
    EXPECT_HAS(printed, "21 21 6\n");
    EXPECT_HAS(printed, "MPI has ended");
}

TEST(team, the_example_ends_where_it_does_alone) {
    const char *alone = output_of("\"$TEST_EXAMPLE\"");
    const char *key = "validation loss ";
    EXPECT_HAS(alone, key);
    double loss = strtod(strstr(alone, key) + strlen(key), NULL);
    cr_expect_lt(loss, 0.01, "%s", alone);
    require_mpi();
    const char *together = output_of(MPIRUN "-n 3 \"$TEST_EXAMPLE\"");
    cr_assert_eq(count_lines(together), count_lines(alone), "%s", together);
    cr_expect_lt(fabs(strtod(strstr(together, key) + strlen(key), NULL) - loss), 1e-4);
}
