"""The ops of vision.h against PyTorch's, on seeded random shapes, through the plain C functions."""

import ctypes as c

import pytest
import torch
from library import Handle, Shape, options, shape, struct
from torch.nn import functional

ConvolutionOptions = struct(
    size=c.c_size_t, stride=Shape, dilation=Shape, padding=Shape, groups=c.c_int64
)
TransposedOptions = struct(
    size=c.c_size_t,
    stride=Shape,
    dilation=Shape,
    padding=Shape,
    output_padding=Shape,
    groups=c.c_int64,
)
UpsampleOptions = struct(
    size=c.c_size_t, factor=Shape, to=Shape, mode=c.c_int, align_corners=c.c_bool
)
PoolOptions = struct(
    size=c.c_size_t,
    stride=Shape,
    padding=Shape,
    dilation=Shape,
    ceil_mode=c.c_bool,
    count_padding=c.c_bool,
)
BatchNormOptions = struct(size=c.c_size_t, eps=c.c_double, mean=Handle, variance=Handle)


def draw(generator, axes, low, high):
    return [generator.randint(low, high) for _ in range(axes)]


def compare_convolution(neap, noise, generator):
    axes, groups = generator.choice([1, 2, 2, 3]), generator.randint(1, 3)
    batch, inputs, outputs = draw(generator, 3, 1, 9 if axes < 3 else 3)
    window, stride, dilation = (draw(generator, axes, 1, most) for most in (3, 3, 2))
    sides, padding = draw(generator, axes, 5, 12), draw(generator, axes, 0, 3)
    x, weight = noise(batch, groups * inputs, *sides), noise(groups * outputs, inputs, *window)
    compare_on(neap, [x, weight, noise(len(weight))], stride, padding, dilation)


def compare_on(neap, inputs, stride, padding, dilation):
    x, weight, _ = inputs
    axes, groups = len(stride), x.shape[1] // weight.shape[1]
    settings = options(ConvolutionOptions, shape(stride), shape(dilation), shape(padding), groups)
    theirs = getattr(functional, f"conv{axes}d")
    neap.compare(
        inputs,
        lambda *given: neap.op("apply_convolution_with", *given, settings),
        lambda *given: theirs(*given, stride, padding, dilation, groups),
        (x.shape, weight.shape, stride, padding, dilation),
    )


def compare_transposed(neap, noise, generator):
    axes, groups = draw(generator, 2, 1, 3)
    batch, inputs, outputs = draw(generator, 3, 1, 9 if axes < 3 else 3)
    window, stride, dilation = (draw(generator, axes, 1, most) for most in (3, 3, 2))
    padding, extra = draw(generator, axes, 0, 2), [generator.randrange(step) for step in stride]
    x = noise(batch, groups * inputs, *draw(generator, axes, 5, 9))
    weight = noise(groups * inputs, outputs, *window)
    settings = options(TransposedOptions, *map(shape, (stride, dilation, padding, extra)), groups)
    theirs = getattr(functional, f"conv_transpose{axes}d")
    neap.compare(
        [x, weight, noise(groups * outputs)],
        lambda *given: neap.op("apply_transposed_convolution_with", *given, settings),
        lambda *given: theirs(*given, stride, padding, extra, groups, dilation),
        (x.shape, weight.shape, stride, padding, extra, dilation),
    )


def compare_upsampling(neap, noise, generator):
    axes = generator.randint(1, 3)
    x = noise(*draw(generator, 2, 1, 3), *draw(generator, axes, 1, 9))
    linear = ["linear", "bilinear", "trilinear"][axes - 1]

    def compare(factor, to, mode, align_corners):
        settings = options(UpsampleOptions, shape(factor), shape(to), mode == linear, align_corners)
        neap.compare(
            [x],
            lambda x: neap.op("apply_upsample_with", x, settings),
            lambda x: functional.interpolate(x, to or None, factor or None, mode, align_corners),
            (x.shape, factor, to, mode, align_corners),
        )

    for mode, align_corners in ("nearest", None), (linear, False), (linear, True):
        compare(draw(generator, axes, 1, 4), [], mode, align_corners)
        compare([], draw(generator, axes, 1, 19), mode, align_corners)


def compare_pools(neap, noise, generator):
    axes, ceil_mode, count_padding = generator.randint(1, 3), *draw(generator, 2, 0, 1)
    window, stride, dilation = (draw(generator, axes, 1, most) for most in (4, 3, 2))
    padding = [generator.randint(0, side // 2) for side in window]
    x = noise(2, 3, *draw(generator, axes, 7, 12))
    label = x.shape, window, stride, padding, dilation, ceil_mode, count_padding

    def ours(name, dilation):
        sizes = shape(stride), shape(padding), shape(dilation)
        settings = options(PoolOptions, *sizes, ceil_mode, count_padding)
        return lambda x: neap.op(f"apply_{name}_pool_with", x, shape(window), settings)

    def theirs(name, *arguments):
        return lambda x: getattr(functional, f"{name}_pool{axes}d")(x, *arguments)

    flags = bool(ceil_mode), bool(count_padding)
    tied = x.round()
    maximum = theirs("max", window, stride, padding, dilation, flags[0])
    neap.compare([tied], ours("max", dilation), maximum, label)
    neap.compare([x], ours("average", []), theirs("avg", window, stride, padding, *flags), label)
    maximum, mean = theirs("adaptive_max", 1), theirs("adaptive_avg", 1)
    neap.compare([tied], lambda x: neap.op("apply_global_max_pool", x), maximum, label)
    neap.compare([x], lambda x: neap.op("apply_global_average_pool", x), mean, label)


def compare_norms(neap, noise, generator):
    groups, members, batch = draw(generator, 3, 2, 5)
    channels, eps = groups * members, 0.01
    x = 3 + noise(batch, channels, *draw(generator, generator.randint(0, 3), 1, 9))
    inputs = [x, noise(channels), noise(channels)]
    mean, variance = noise(channels), noise(channels).square()

    def batch_norm(*statistics):
        settings = options(BatchNormOptions, eps, *map(neap.put, statistics))
        return lambda *given: neap.op("apply_batch_norm_with", *given, settings)

    def measured(x, *weights):
        return functional.batch_norm(x, None, None, *weights, training=True, eps=eps)

    def fixed(x, *weights):
        return functional.batch_norm(x, mean.double(), variance.double(), *weights, eps=eps)

    neap.compare(inputs, batch_norm(), measured, x.shape)
    neap.compare(inputs, batch_norm(mean, variance), fixed, x.shape)
    neap.compare(
        inputs,
        lambda x, *rest: neap.op("apply_group_norm", x, c.c_int64(groups), *rest, c.c_double(eps)),
        lambda x, *weights: functional.group_norm(x, groups, *weights, eps),
        (x.shape, groups),
    )


@pytest.mark.parametrize(
    "compare",
    [compare_convolution, compare_transposed, compare_upsampling, compare_pools, compare_norms],
)
def test_values_and_gradients_match_pytorch(trials, compare):
    neap, noise, generators = trials
    for generator in generators:
        compare(neap, noise, generator)


@pytest.mark.parametrize("trials", [("cpu", torch.float32)], ids=["cpu"], indirect=True)
def test_tiled_convolutions_match_pytorch(trials):
    """The shapes that go by Winograd's method, with blocks that start and end inside images."""
    neap, noise, generators = trials
    for generator in generators:
        batch, inputs, outputs = draw(generator, 3, 1, 4)
        x = noise(batch, 16 * inputs, *draw(generator, 2, 3, 45)) / 8
        weight = noise(16 * outputs, 16 * inputs, 3, 3) / 8
        compare_on(neap, [x, weight, noise(len(weight))], [1, 1], draw(generator, 2, 0, 2), [1, 1])
