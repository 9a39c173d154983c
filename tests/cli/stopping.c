/* Runs that are interrupted or killed. They have no end of their own, so that no timing matters. */
#include "tests/support/run.h"

#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

FOLDER_SUITE(stopping);

#define OPTIONS "train lm --data text --json --batch 4 --threads 1 --dropout 0.1" TINY_SIZES
#define ENDLESS OPTIONS "--steps 1000000000 "

static int64_t saved_step(neap_ctx *ctx) {
    int64_t step = neap_checkpoint_step(neap_file_open(ctx, path_of("run")));
    REQUIRE_OK(ctx);
    return step;
}

/* Ends the run a step later, and compares it with an unbroken one. */
static void expect_unbroken_bits(neap_ctx *ctx) {
    long long steps = saved_step(ctx) + 1;
    output_of(text("neap train lm --data text --resume run --save run --steps %lld", steps));
    output_of(text("neap " OPTIONS "--save whole --steps %lld", steps));
    cr_expect(same_files("run", "whole"));
}

static void kill_twenty_times(neap_ctx *ctx, const char *options) {
    output_of("neap " OPTIONS "--steps 0 --save run");
    int files = count_files();
    uint64_t random = 9;
    for (int i = 0; i < 20; i++) {
        int64_t before = saved_step(ctx), lines = next_below(&random, 3);
        struct process process =
            launch(text(ENDLESS "--resume run --save run --save-every 1 %s", options));
        for (int64_t line = 1; line <= lines; line++)
            EXPECT_SAME_BITS(field(next_line(process), "step"), LIST((double)(before + line)));
        usleep((useconds_t)next_below(&random, lines ? 5000 : 20000));
        kill(process.id, SIGKILL);
        cr_assert_eq(fatal_signal(process), SIGKILL);
        cr_expect_geq(saved_step(ctx), before + lines);
        cr_expect_leq(count_files(), files + 1, "partial files must not pile up");
    }
    expect_unbroken_bits(ctx);
    cr_expect_eq(count_files(), files + 1, "only \"whole\" is new");
}

TEST(stopping, a_run_that_is_killed_at_twenty_random_moments_ends_with_the_unbroken_bits) {
    kill_twenty_times(ctx, "");
}

TEST(stopping, so_does_one_that_offloads_and_it_leaves_no_file) {
    const char *plan = output_of("neap plan lm --data text --json --batch 4 --threads 1 --dropout "
                                 "0.1 --offload ." TINY_SIZES);
    kill_twenty_times(ctx,
                      text("--offload . --budget %.0f", field(plan, "min_budget_bytes").at[0]));
}

TEST(stopping, a_signal_to_stop_finishes_the_step_and_saves) {
    const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGUSR1};
    const char *const names[] = {"SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1"};
    (void)signal(SIGHUP, SIG_DFL); /* as the tests may run under nohup */
    for (int i = 0; i < LENGTH(signals); i++) {
        struct process process = launch(i ? ENDLESS "--resume run" : ENDLESS "--save run");
        const char *step = next_line(process);
        kill(process.id, signals[i]);
        const char *last = next_line(process);
        for (; strstr(last, "\"step\":"); last = next_line(process))
            step = last;
        EXPECT_HAS(last, text("{\"done\": false, \"signal\": \"%s\", ", names[i]));
        cr_expect_eq(fatal_signal(process), signals[i]);
        EXPECT_SAME_BITS(field(last, "steps"), field(step, "step"));
        EXPECT_SAME_BITS(field(last, "steps"), LIST((double)saved_step(ctx)));
    }
    expect_unbroken_bits(ctx);
}

TEST(stopping, a_new_run_is_refused_while_another_runs_and_after_that_was_killed) {
    struct process process = launch(ENDLESS "--save run --save-every 1");
    next_line(process);
    EXPECT_EXIT(1, TINY "--overwrite --save ./run", text("another run, process %d,", process.id));
    output_of(TINY "--save beside");
    kill(process.id, SIGKILL);
    fatal_signal(process);
    EXPECT_EXIT(1, TINY "--save run", "run: holds an unfinished run", "--resume", "--overwrite");
}

TEST(stopping, a_run_whose_output_closes_is_saved) {
    struct outcome outcome = run("{ neap " ENDLESS "--save run; echo $? >status; } | head -n 1");
    EXPECT_HAS(outcome.err, "cannot write to standard output");
    cr_expect_str_eq(read_bytes(path_of("status")).at, "1\n");
    expect_unbroken_bits(ctx);
}

TEST(stopping, a_run_whose_evaluation_fails_is_saved) {
    struct outcome outcome = run(TINY "--lr 1e30 --warmup 0 --steps 1 --save run");
    cr_expect(outcome.status == 1 && !strstr(outcome.err, "diverged"), "%s", outcome.err);
    EXPECT_HAS(outcome.err, "the evaluation failed");
    EXPECT_HAS(outcome.err, "saved as run");
    cr_expect_eq(saved_step(ctx), 1);
}

TEST(stopping, ctrl_c_saves_although_it_also_ended_the_reader_of_the_output) {
    struct process process = launch(ENDLESS "--save run");
    next_line(process);
    usleep(10000); /* so that it is stopped inside a step, with a line yet to print */
    kill(process.id, SIGSTOP);
    waitpid(process.id, NULL, WUNTRACED);
    kill(process.id, SIGINT);
    cr_assert(freopen("/dev/null", "r", process.out));
    kill(process.id, SIGCONT);
    cr_expect_eq(fatal_signal(process), SIGINT);
    cr_expect_geq(saved_step(ctx), 1);
}

/* Saving to a pipe that nobody reads never ends. */
TEST(stopping, a_second_ctrl_c_ends_at_once) {
    cr_assert(mkfifo(path_of("stuck"), S_IRWXU) == 0);
    struct process process = launch(ENDLESS "--save stuck");
    next_line(process);
    siginfo_t end = {0};
    int presses = 0;
    for (; !end.si_pid && presses < 200; presses++) {
        kill(process.id, SIGINT);
        usleep(100000);
        waitid(P_PID, (id_t)process.id, &end, WEXITED | WNOHANG | WNOWAIT);
    }
    kill(process.id, SIGKILL);
    cr_expect_eq(fatal_signal(process), SIGINT);
    cr_expect_geq(presses, 2);
}

TEST(stopping, a_full_disk_ends_the_run_and_keeps_the_last_checkpoint) {
    output_of(TINY "--save run && cp run kept");
    int files = count_files();
    EXPECT_EXIT(1, "ulimit -f 100; " TINY "--json --resume run --steps 9 --save run --save-every 4",
                "run: cannot write", "File too large");
    cr_expect(same_files("run", "kept"));
    cr_expect_eq(count_files(), files);
}
