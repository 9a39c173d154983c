/* Teams of emulated GPUs, with the stand-in for NCCL and without. */
#include "tests/distributed/launch.h"

#include <stdlib.h>

FOLDER_SUITE(gpus);

#define ON_GPUS "NEAP_EMULATOR_GPUS=2 NEAP_NCCL_LIBRARY=\"$NEAP_CUDA_PLUGIN\" "
#define LM                                                                                    \
    NEAP "train lm --data text --batch 3 --steps 2 --val-fraction 0 --device cuda" TINY_SIZES \
         "--depth 1 "

static void require_nccl(void) {
    require_mpi();
    if (!getenv("TEST_HAS_NCCL"))
        skip_test("this build has no NCCL");
}

TEST(gpus, nccl_carries_the_gradients) {
    require_nccl();
    output_of(ON_GPUS "EXPECTED_ROUTE=NCCL " MPIRUN "-n 2" RANKS
                      "the_route_is_as_expected uneven_shares equal_bits "
                      "a_gpus_fault_reaches_the_others a_rank_that_ends_early");
}

TEST(gpus, ranks_on_one_gpu_go_through_the_host) {
    require_nccl();
    output_of(ON_GPUS "NEAP_EMULATOR_GPUS=1 EXPECTED_ROUTE='the host: ranks share a device' " MPIRUN
                      "-n 2" RANKS "the_route_is_as_expected an_overflow_on_one_rank "
                      "a_gpus_fault_reaches_the_others");
}

TEST(gpus, without_nccl_on_one_rank_all_go_through_the_host) {
    require_mpi();
    const char *printed =
        output_of(ON_GPUS MPIRUN "-n 1 env NEAP_NCCL_LIBRARY=./absent" LM ": -n 1" LM);
    EXPECT_HAS(printed, "on cuda:0");
    EXPECT_HAS(printed, "go through the host: ");
    EXPECT_HAS(printed, "step 2/2");
}

TEST(gpus, a_failure_of_nccl_on_one_rank_ends_all) {
    require_nccl();
    const char *const failures[][2] = {
        {"ncclCommInitRankConfig", "rank 1: cuda:1: ncclCommInitRankConfig failed"},
        {"ncclAllReduce", "rank 1: cuda:1: ncclAllReduce failed: a failure"},
        {"ncclNetwork", "rank 1: cuda:1: ncclAllReduce failed: a network failure"},
    };
    for (int i = 0; i < LENGTH(failures); i++)
        expect_job_failure(
            text(ON_GPUS MPIRUN "-n 1" LM ": -n 1 env NEAP_EMULATOR_FAIL=%s" LM, failures[i][0]),
            failures[i][1]);
}
