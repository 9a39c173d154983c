/* The command on a GPU, and what it says when there is none. */
#include "tests/backends/cuda/emulated.h"
#include "tests/cli/resume.h"

FOLDER_SUITE(command);

/* An odd width and two chunks, so that the second chunk's dropout starts inside a Philox block. */
#define LM                                                                                     \
    TRAIN "--depth 2 --width 15 --heads 3 --context 7 --batch 2 --chunk-rows 7 --dropout 0.1 " \
          "--lr 1e-2 --warmup 0 --val-fraction 0.01 --json "

static const char *train(const char *options) {
    return output_of(text(LM "--device %s %s", test_device(), options));
}

TEST(command, ten_steps_of_lm_match_the_cpu) {
    const char *gpu = train("--steps 10"), *cpu = output_of(LM "--steps 10");
    cr_assert_eq(field(gpu, "loss").count, 10);
    expect_close(HERE, field(gpu, "loss"), field(cpu, "loss"), 0, 1e-4);
    expect_close(HERE, field(gpu, "val_loss"), field(cpu, "val_loss"), 0, 1e-4);
}

TEST(command, every_memory_policy_saves_the_same_bits) {
    train("--memory store --save store");
    train("--memory recompute --save recompute");
    train("--memory reverse --save reverse");
    cr_expect(same_files("store", "recompute"));
    cr_expect(same_files("store", "reverse"));
}

TEST(command, a_run_resumes_with_the_same_bits_and_also_on_the_cpu) {
    expect_resuming_to_change_nothing(
        (struct resumption){LM, text("--device %s", test_device()), "--capture", .half = 2});
    struct outcome moved = run(LM "--resume parts --steps 5 --device cpu");
    expect_close(HERE, field(moved.out, "val_loss"), field(output_of(LM "--steps 5"), "val_loss"),
                 0, 1e-4);
    EXPECT_HAS(moved.err, "with --device cpu, the run may round differently");
}

TEST(command, both_orders_of_threads_save_the_same_bits) {
    require_emulator();
    set_emulator("ORDER", "");
    train("--save forward");
    set_emulator("ORDER", "reverse");
    train("--save reverse");
    cr_expect(same_files("forward", "reverse"));
}

/* A real cuBLAS may keep products this small in f32. */
TEST(command, tf32_moves_the_loss_a_little) {
    require_emulator();
    struct values exact = field(train(""), "loss"),
                  rounded = field(train("--precision tf32"), "loss");
    cr_expect_not(same_bits(rounded, exact));
    expect_close(HERE, rounded, exact, 0, 1e-2);
}

TEST(command, each_step_of_lm_synchronises_once_with_the_same_launches) {
    require_emulator();
    set_emulator("TRACE", "1");
    struct outcome two = run(LM "--device cuda --val-fraction 0 --steps 2");
    struct outcome four = run(LM "--device cuda --val-fraction 0 --steps 4");
    cr_assert_eq(count_lines(four.err) - count_lines(two.err), 2, "%s", four.err);
    /* The last line is from closing the context. */
    struct values kernels = field(four.err, "kernels");
    cr_expect_gt(kernels.at[kernels.count - 2], 0);
    cr_expect_eq(kernels.at[kernels.count - 2], kernels.at[kernels.count - 3]);
}

static void expect_missing(const char *environment, const char *what) {
    EXPECT_HAS(
        output_of(text("export %s; neap devices | grep '^cuda .*not available'", environment)),
        what);
    EXPECT_EXIT(1, text("export %s; " TINY "--device cuda", environment), what);
    EXPECT_EXIT(1, text("export %s; neap check --device cuda", environment), what);
}

TEST(command, says_which_of_driver_gpu_and_code_is_missing) {
    require_emulator();
    expect_missing("NEAP_EMULATOR_DRIVER=none", "no NVIDIA driver is installed");
    expect_missing("NEAP_EMULATOR_DRIVER=stub", "no NVIDIA driver is loaded");
    expect_missing("NEAP_EMULATOR_DRIVER=old", "driver is too old: it runs CUDA 11.4");
    expect_missing("NEAP_EMULATOR_DRIVER=12.0", "driver is too old: it runs CUDA 12.0");
    expect_missing("NEAP_EMULATOR_GPUS=0", "no GPU");
    expect_missing("NEAP_EMULATOR_CODE=none", "add 90 to -Dgpu_architectures");
    expect_missing("NEAP_EMULATOR_CODE=newer_ptx", "driver is too old");
    expect_missing("NEAP_EMULATOR_CODE=no_jit", "PTX");
}

TEST(command, says_when_the_plug_in_is_missing_or_is_not_one) {
    expect_missing("NEAP_CUDA_PLUGIN=absent.so", "no CUDA plug-in at absent.so");
    expect_missing("NEAP_CUDA_PLUGIN=text", "the CUDA plug-in cannot be loaded");
    expect_missing("NEAP_CUDA_PLUGIN='" LIBRARY_PATH "'", "some other library");
    expect_missing("NEAP_CUDA_PLUGIN='" STALE_PLUGIN_PATH "'", "version 0.0.0, but libneap is");
}

/* With the real plug-in and the real runtime, whether or not this machine has a driver. */
TEST(command, the_real_plug_in_loads_and_finds_no_driver_or_no_gpu) {
    struct outcome outcome =
        run("unset NEAP_CUDA_PLUGIN; export CUDA_VISIBLE_DEVICES=-1; " TINY "--device cuda");
    cr_expect_eq(outcome.status, 1);
    cr_expect(strstr(outcome.err, "NVIDIA driver"), "%s", outcome.err);
}

TEST(command, lists_each_gpu_and_refuses_numbers_that_name_none) {
    require_emulator();
    set_emulator("GPUS", "2");
    EXPECT_HAS(output_of("neap devices"), "cuda:1 ");
    EXPECT_EXIT(1, TINY "--device cuda:2", "no GPU 2", "finds 2");
    EXPECT_EXIT(1, TINY "--device cuda:99999999999999999999", "no GPU");
    EXPECT_EXIT(1, TINY "--device cuda:-1", "a GPU's number");
    EXPECT_EXIT(1, TINY "--device cuda:", "a GPU's number");
}

TEST(command, only_a_run_on_cuda_loads_a_cuda_library) {
    const char *loads = "unset NEAP_CUDA_PLUGIN; export LD_DEBUG=files; " TINY
                        "--device %s 2>&1 | grep -cE 'file=.*lib(neap-cuda|cuda|cublas)'";
    cr_expect_str_eq(run(text(loads, "cpu")).out, "0\n");
    cr_expect_str_neq(run(text(loads, "cuda:99")).out, "0\n");
}

TEST(command, a_captured_run_launches_graphs_and_saves_the_same_bits) {
    train("--save plain");
    struct outcome captured =
        run(text("export NEAP_EMULATOR_TRACE=1; " LM "--device %s --capture --save captured",
                 test_device()));
    EXPECT_SAME_BITS(field(captured.out, "replays"), LIST(2));
    cr_expect(!is_emulated() || strstr(captured.err, "\"graph_launches\": 1"));
    cr_expect(same_files("plain", "captured"));
}

TEST(command, a_profile_sees_each_kernel_of_a_replay_as_of_a_plain_step) {
    const char *plain = train("--profile"), *captured = train("--profile --capture");
    EXPECT_SAME_BITS(field(captured, "replays"), LIST(2));
    EXPECT_SAME_BITS(field(captured, "loss"), field(train(""), "loss"));
    double flops = field(plain, "flops").at[0]; /* of the total, which comes first */
    cr_expect(flops > 0 && field(captured, "flops").at[0] == flops);
}

TEST(command, a_profile_says_why_tensor_cores_were_passed_over) {
    require_emulator();
    const char *fast = train("--profile --precision bf16 --width 24");
    EXPECT_HAS(fast, "\"matmul\", \"library\": \"cuBLAS on tensor cores\", \"passed_over\": \"\"");
    EXPECT_HAS(fast, "\"attention\", \"library\": \"neap on tensor cores\"");
    EXPECT_HAS(output_of(TINY "--device cuda --profile"),
               "matmul: cuBLAS; passed over tensor cores: the precision is f32");
    set_emulator("CODE", "75");
    EXPECT_HAS(train("--profile --precision bf16"), "-Dgpu_architectures");
    set_emulator("CAPABILITY", "75");
    EXPECT_HAS(run(TINY "--device cuda --profile --precision bf16").out,
               "need compute capability 8.0");
}

TEST(command, the_check_says_why_cudnn_was_passed_over) {
    require_emulated_cudnn(ctx);
    const char *check = "neap check --device cuda --quick --only gru";
    cr_expect_not(strstr(output_of(check), "passed over cuDNN"));
    set_emulator("CUDNN", "no_rnn");
    EXPECT_HAS(output_of(check), "neap; passed over cuDNN: it declines this shape");
    set_emulator("CUDNN", "greedy_rnn");
    EXPECT_HAS(output_of(check), "neap; passed over cuDNN: it wants");
}

TEST(command, a_model_that_is_larger_than_its_budget_saves_the_same_bits) {
    const char *large = "--width 96 --batch 1 --steps 2 --update-in-backward";
    train(text("%s --save held", large));
    const char *capped = train(text("%s --budget 2MiB --save capped", large));
    EXPECT_SAME_BITS(field(capped, "peak_bytes"), LIST(2 << 20));
    train(text("%s --budget 2MiB --host-budget 1MiB --offload . --save offloaded", large));
    cr_expect(same_files("held", "capped") && same_files("held", "offloaded"));
}

TEST(command, so_does_one_in_bf16) {
    const char *large = "--width 96 --batch 1 --steps 2 --precision bf16 --update-in-backward";
    train(text("%s --memory store --save held", large));
    train(text("%s --budget 2MiB --save capped", large));
    cr_expect(same_files("held", "capped"));
}
