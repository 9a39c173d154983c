/* mpirun neap train. */
#include "tests/cli/offloading.h"
#include "tests/distributed/launch.h"

#include <stdlib.h>

FOLDER_SUITE(mpirun);

#define LM "train lm --data text --batch 5 --threads 1 --lr 1e-2 --warmup 0 --json" TINY_SIZES

/* Two ranks with options of their own, after those that they share. */
#define APART(options, first, second) \
    text(MPIRUN "-n 1" NEAP "%s %s : -n 1" NEAP "%s %s", options, first, options, second)

static void expect_same_weights(void) {
    struct bytes first = read_bytes(path_of("weights.0"));
    cr_expect(first.length > 1000 && same_bytes(first, read_bytes(path_of("weights.1"))));
}

static void expect_to_follow_one_process(const char *options) {
    const char *alone = output_of(text("neap %s", options));
    const char *together = output_of(text(MPIRUN "-n 2" RANK_WEIGHTS "%s", options));
    cr_expect_eq(field(together, "loss").count, 20, "%s", together);
    expect_same_weights();
    EXPECT_SAME_BITS(field(together, "ranks"), LIST(2));
    expect_close(HERE, field(together, "loss"), field(alone, "loss"), 0, 1e-4);
    expect_close(HERE, field(together, "val_loss"), field(alone, "val_loss"), 0, 1e-4);
    EXPECT_SAME_BITS(field(together, "val_accuracy"), field(alone, "val_accuracy"));
}

TEST(mpirun, two_ranks_follow_one_process_on_lm) {
    require_mpi();
    expect_to_follow_one_process(LM "--steps 20 --dropout 0.1 --clip 1 --accumulate 2");
}

/* 7 pairs make batches of 3, 3 and 1, and the last leaves rank 1 nothing. So does validation's. */
TEST(mpirun, two_ranks_follow_one_process_on_seq2seq) {
    require_mpi();
    write_bytes("pairs", LITERAL("Go.\tVa !\nHi\tSalut\nNo\tNon\nWow\tOh\nRun\tCours\nYes\tOui\n"
                                 "Who?\tQui ?\nI go\tJe vais\nNow\tVite\nSit\tAssis\nOh\tAh\n"));
    expect_to_follow_one_process("train seq2seq --data pairs --hidden 19 --batch 3 --steps 20 "
                                 "--val-fraction 0.35 --threads 1 --capture --json");
}

/* Batch norm sees a rank's images alone, as it does a micro-batch's. */
TEST(mpirun, two_ranks_on_images_are_two_micro_batches) {
    require_mpi();
    enum { COUNT = 12, SIDE = 8 };
    uint8_t pixels[COUNT * SIDE * SIDE], labels[COUNT];
    uint64_t state = 1;
    for (int i = 0; i < LENGTH(pixels); i++)
        labels[i % COUNT] = (pixels[i] = (uint8_t)next_below(&state, 256)) % 10;
    write_idx("train-images-idx3-ubyte", NEAP_SHAPE(COUNT, SIDE, SIDE), pixels);
    write_idx("train-labels-idx1-ubyte", NEAP_SHAPE(COUNT), labels);
#define IMAGES \
    "train images --data . --depth 1 --batch 7 --steps 2 --val-fraction 0 --threads 1 --json"
    struct values losses = field(output_of(MPIRUN "-n 2" RANK_WEIGHTS IMAGES), "loss");
    expect_same_weights();
    cr_expect_eq(losses.count, 2);
    expect_close(HERE, losses, field(output_of("neap " IMAGES " --accumulate 2"), "loss"), 0, 1e-4);
}

TEST(mpirun, patience_ends_every_rank_and_the_first_keeps_the_best) {
    require_mpi();
    const char *json = output_of(APART(LM "--steps 999 --lr 0.1 --eval-every 2 --patience 1",
                                       "--keep-best best", "--keep-best nowhere/best"));
    double best = field(json, "best_step").at[0];
    cr_expect_eq(field(json, "steps").at[0], best + 2);
    cr_expect_eq(neap_checkpoint_step(neap_file_open(ctx, path_of("best"))), (int64_t)best);
}

/* The shell is rank 1 until it becomes the command, and signals itself once a checkpoint exists. */
TEST(mpirun, a_signal_to_one_rank_stops_all_and_they_resume_to_the_same_bits) {
    require_mpi();
    write_bytes("signalled",
                LITERAL("(until [ -e part ]; do sleep 0.01; done; kill $$) &\nexec \"$@\"\n"));
#define RUN LM "--dropout 0.1 --val-fraction 0 "
#define ENDLESS RUN "--steps 100000 --save part --save-every 2 "
    struct outcome stopped = run(MPIRUN "-n 1" NEAP ENDLESS ": -n 1 sh signalled" NEAP ENDLESS);
    EXPECT_HAS(stopped.out, "\"signal\": \"SIGTERM\"");
    int steps = (int)field(stopped.out, "loss").count + 2;
    const char *rest =
        output_of(text(MPIRUN "-n 2" NEAP RUN "--steps %d --resume part --save part", steps));
    cr_expect_eq(field(rest, "loss").count, 2, "%s", rest);
    /* Rank 1 neither writes nor checks its --save. */
    output_of(APART(text(RUN "--steps %d", steps), "--save whole", "--save nowhere/whole"));
    cr_expect(same_files("part", "whole"));
}

TEST(mpirun, a_failure_before_the_first_step_ends_all_with_its_message) {
    require_mpi();
    write_bytes("other", LITERAL("Pack my box with five dozen liquor jugs."));
    expect_job_failure(APART(LM, "", "--data absent"), "rank 1: absent");
    expect_job_failure(APART(LM "--val-fraction 0", "", "--data other"),
                       "rank 1: other: holds other data");
    expect_job_failure(APART(LM, "", "--seed 1"), "rank 1: --seed is not the same as rank 0's");
    expect_job_failure(APART(LM, "--no-shuffle", ""), "rank 1: --no-shuffle is not");
    expect_job_failure(MPIRUN "-n 2" NEAP LM "--data -", "standard input to one rank");
    expect_job_failure(APART(LM, "", "--budget 16KiB"), "rank 1: --budget is");
    expect_job_failure(APART(LM, "", "--stepz 2"), "rank 1: unknown option");
    expect_job_failure(MPIRUN "-n 2" NEAP LM "--stepz 2", "neap: unknown option");
    expect_job_failure(MPIRUN "-n 2" NEAP "train ml", "neap: unknown model");
}

TEST(mpirun, a_failure_later_ends_all_with_its_message) {
    require_mpi();
    expect_job_failure(MPIRUN "-n 2" NEAP LM "--optimizer sgd --lr 1e30",
                       "training diverged at step");
    write_bytes("limited", LITERAL("exec \"$@\" >/dev/full\n"));
    expect_job_failure(MPIRUN "-n 1 sh limited" NEAP LM ": -n 1" NEAP LM, "cannot write");
    write_bytes("doomed", LITERAL("mkdir folder\n(until [ -e folder/x ]; do sleep 0.01; done; mv "
                                  "folder moved) &\nexec \"$@\"\n"));
#define SAVING LM "--steps 100000 --save folder/x --save-every 2 "
    expect_job_failure(MPIRUN "-n 1 sh doomed" NEAP SAVING ": -n 1" NEAP SAVING, "folder/x");
}

TEST(mpirun, another_mpis_launcher_is_refused) {
    require_mpi();
    expect_job_failure(MPIRUN "-n 1 env OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2" NEAP LM,
                       "not what the launcher started");
}

TEST(mpirun, a_plan_is_that_of_the_first_ranks_share) {
    require_mpi();
#define PLAN "plan lm --threads 1 --memory store --json" TINY_SIZES
    const char *shared = output_of(MPIRUN "-n 2" NEAP PLAN "--batch 5");
    const char *alone = output_of("neap " PLAN "--batch 3");
    EXPECT_SAME_BITS(field(shared, "activation_bytes"), field(alone, "activation_bytes"));
    cr_expect_gt(field(shared, "gradient_bytes").at[0], field(alone, "gradient_bytes").at[0],
                 "the bucket is not counted: %s", shared);
}

TEST(mpirun, ranks_divide_the_cores) {
    require_mpi();
#define UNTHREADED "train lm --data text --batch 2 --steps 1" TINY_SIZES
    neap_device_info device = {.size = sizeof device};
    neap_list_device(0, &device);
    int threads = getenv("OMP_NUM_THREADS") ? device.threads : device.threads / 2;
    const char *printed = output_of(MPIRUN "-n 2" NEAP UNTHREADED);
    EXPECT_HAS(printed, text("on cpu, %d thread", threads > 0 ? threads : 1));
    EXPECT_HAS(printed, "rank 0 of 2, whose gradients go through the host\n");
}

TEST(mpirun, no_mix_of_options_changes_a_bit_by_offloading_and_resuming) {
    require_mpi();
    const char *asked = getenv("NEAP_TEST_SWEEP");
    uint64_t random = 19;
    for (long i = asked ? strtol(asked, NULL, 10) : heavy(4, 1); i > 0; i--)
        expect_offloading_to_change_nothing(MPIRUN "-n 2" NEAP, &random);
}
