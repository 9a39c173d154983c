/* The process around a context: its control groups, and its forks. */
#include "backends/host/cgroup.h"
#include "tests/support/run.h"

#include <sys/wait.h>
#include <unistd.h>

FOLDER_SUITE(process);

#define PUT "put() { mkdir -p \"${1%/*}\" && printf \"$2\" >\"$1\"; }; "

TEST(process, the_least_limit_of_its_group_and_those_above_counts_in_version_2) {
    output_of(PUT "put proc/self/cgroup '0::/slurm/job/step\\n'; g=sys/fs/cgroup;"
                  "put $g/slurm/memory.max 9000; put $g/slurm/job/memory.max 5000;"
                  "put $g/slurm/job/step/memory.max max; put $g/other/memory.max 1;"
                  "put $g/slurm/cpu.max 'max 100000'; put $g/slurm/job/step/cpu.max '250 100'");
    cr_expect_eq(cgroup_memory_bytes(path_of("")), 5000);
    cr_expect_eq(cgroup_cores(path_of("")), 3);
}

TEST(process, the_same_holds_in_version_1_and_in_a_container_that_hides_the_path) {
    cr_expect_eq(cgroup_cores(path_of("")), INT64_MAX);
    output_of(PUT
              "put proc/self/cgroup '5:cpuset:/x\\n4:cpu,cpuacct:/job\\n3:memory:/docker/id\\n';"
              "g=sys/fs/cgroup; put $g/memory/memory.limit_in_bytes 7000;"
              "put $g/cpu/cpu.cfs_quota_us ' -1'; put $g/cpu/cpu.cfs_period_us 100;"
              "put $g/cpu/job/cpu.cfs_quota_us 200; put $g/cpu/job/cpu.cfs_period_us 100");
    cr_expect_eq(cgroup_memory_bytes(path_of("")), 7000);
    cr_expect_eq(cgroup_cores(path_of("")), 2);
}

static bool multiplies_on_threads(neap_ctx *ctx) {
    enum { SIZE = 256 };
    neap_tensor x = neap_exp(neap_zeros(ctx, NEAP_F32, NEAP_SHAPE(SIZE, SIZE)));
    double mean = 0;
    return neap_item(neap_mean(neap_matmul(x, x)), &mean) == NEAP_OK && mean == SIZE;
}

TEST(process, a_child_that_is_forked_after_work_on_threads_can_work_on_threads) {
    enum { PATIENCE_SECONDS = 60 };
    neap_ctx *own = OPEN_ON("cpu", .threads = 2);
    cr_assert(multiplies_on_threads(own));
    pid_t child = fork();
    if (child == 0) {
        alarm(PATIENCE_SECONDS);
        _exit(!multiplies_on_threads(neap_open(.threads = 2)) || !multiplies_on_threads(own));
    }
    int status = -1;
    cr_assert(waitpid(child, &status, 0) == child);
    cr_expect_eq(status, 0);
    cr_expect(multiplies_on_threads(own));
    close_context(own);
}
