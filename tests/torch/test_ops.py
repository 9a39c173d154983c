"""Every op that PyTorch also has, against PyTorch. docs/pytorch.md lists the differences.

A case gets a trial and the name of neap's function, and returns both libraries' results.
"""

import ctypes as c
import math
import random
import re
from pathlib import Path

import pytest
import torch
from library import CODES, Handle, Shape, options, shape, struct
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from trial import Trial

TRIALS = 20  # each of the five kinds of shape in each of the four layouts
OP_HEADERS = "arrange", "graph", "linear_algebra", "losses", "nn", "ops", "vision"
# Random draws, which come from another generator, and what PyTorch would need a formula for.
NOT_IN_PYTORCH = {"apply_dropout", "apply_rotary_with", "dice_loss_with"}
REDUCTIONS = "mean", "sum", "none"

Axes = struct(count=c.c_int, at=c.c_int * 8)
ReduceOptions = struct(size=c.c_size_t, axes=Axes, keep_dims=c.c_bool)
VarianceOptions = struct(size=c.c_size_t, correction=c.c_double, axes=Axes, keep_dims=c.c_bool)
PadOptions = struct(size=c.c_size_t, value=c.c_double, mode=c.c_int)
TopOptions = struct(size=c.c_size_t, indices=c.c_void_p, axis=c.c_int, smallest=c.c_bool)
LossOptions = struct(size=c.c_size_t, weights=Handle, reduction=c.c_int)
BinaryOptions = struct(
    size=c.c_size_t,
    weights=Handle,
    positive_weights=Handle,
    label_smoothing=c.c_double,
    reduction=c.c_int,
    from_probabilities=c.c_bool,
)
CLASS_FIELDS = {"ignore_index": c.c_int64, "class_weights": Handle, "label_smoothing": c.c_double}
ClassOptions = struct(size=c.c_size_t, **CLASS_FIELDS, reduction=c.c_int)
FusedOptions = struct(
    size=c.c_size_t, **CLASS_FIELDS, predictions=c.c_void_p, chunk_rows=c.c_int64, reduction=c.c_int
)
TriangularOptions = struct(size=c.c_size_t, lower=c.c_bool, unit_diagonal=c.c_bool)
SparseMatrix = struct(rows=c.c_int64, columns=c.c_int64, entries=c.c_int64, layout=Handle)
UpsampleOptions = struct(size=c.c_size_t, factor=Shape)

CASES = {}


def case(*names):
    return lambda function: CASES.update(dict.fromkeys(names, function))


def same(x):
    return x


def positive(x):
    return x.abs() + 0.25


def wide(x):
    return 4 * x


def unary(theirs, bend=wide, scalars=()):
    def run(t, name):
        x = t.floats(t.dims(), bend)
        return t.op(name, x, *scalars), theirs(x.theirs, *scalars)

    return run


def binary(theirs, bend=same):
    def run(t, name):
        dims = t.dims()
        sizes = t.stretching_to(dims), t.stretching_to(dims)
        x, y = (t.bools(size) if bend is bool else t.floats(size, bend) for size in sizes)
        return t.op(name, x, y), theirs(x.theirs, y.theirs)

    return run


for name in "neg", "square", "exp", "expm1", "erf", "sin", "cos", "tanh", "sigmoid":
    CASES[name] = unary(getattr(torch, name))
for name in "log", "log1p", "sqrt":
    CASES[name] = unary(getattr(torch, name), positive)
for name in "softplus", "gelu", "silu":
    CASES[name] = unary(getattr(functional, name))
for name in "add", "sub", "mul":
    CASES[name] = binary(getattr(torch, name))
# Rounded values tie, and land on the kinks.
for name in "maximum", "minimum", "not_equal", "less", "less_equal", "greater", "greater_equal":
    CASES[name] = binary(getattr(torch, name), torch.round)
CASES |= {
    "equal": binary(torch.eq, torch.round),
    "div": binary(torch.div, positive),
    "pow": binary(torch.pow, positive),
    "swiglu": binary(lambda gate, x: functional.silu(gate) * x),
    "logical_and": binary(torch.logical_and, bool),
    "logical_or": binary(torch.logical_or, bool),
    "abs": unary(torch.abs, torch.round),
    "relu": unary(torch.relu, torch.round),
    "leaky_relu": unary(functional.leaky_relu, torch.round, (0.2,)),
    "elu": unary(functional.elu, torch.round, (1.5,)),
    "clamp": unary(torch.clamp, same, (-0.5, 1.0)),
    "add_scalar": unary(torch.add, same, (2.5,)),
    "mul_scalar": unary(torch.mul, same, (2.5,)),
    "pow_scalar": unary(torch.pow, positive, (-1.5,)),
    "gelu_tanh": unary(lambda x: functional.gelu(x, approximate="tanh")),
    "copy": unary(torch.clone),
}


@case("logical_not")
def _(t, name):
    x = t.bools(t.dims())
    return t.op(name, x), ~x.theirs


@case("eye")
def _(t, name):
    size = t.pick(0, 1, 5)
    return t.op(name, t.neap.ctx, CODES[t.dtype], size), torch.eye(size, dtype=t.dtype)


@case("diag")
def _(t, name):
    x = t.floats(t.dims(1))
    return t.op(name, x), torch.diag_embed(x.theirs)


def matrices(t):
    """Well conditioned, in both libraries."""
    size = t.pick(1, 2, 5)
    a, ridge = t.floats((*t.dims(0, 1), size, size)), 6 * torch.eye(size, dtype=t.dtype)
    return t.op("add", a, t.neap.put(ridge)), a.theirs + ridge


@case("diagonal", "inverse")
def _(t, name):
    ours, theirs = matrices(t)
    return t.op(name, ours), theirs.inverse() if name == "inverse" else theirs.diagonal(0, -2, -1)


@case("log_determinant")
def _(t, name):
    ours, theirs = matrices(t)
    return t.op(name, ours, None), torch.linalg.slogdet(theirs).logabsdet


@case("solve", "solve_triangular_with")
def _(t, name):
    ours, theirs = matrices(t)
    b, lower, unit = t.floats((*theirs.shape[:-1], 3)), t.pick(False, True), t.pick(False, True)
    if name == "solve":
        return t.op(name, ours, b), torch.linalg.solve(theirs, b.theirs)
    expected = torch.linalg.solve_triangular(theirs, b.theirs, upper=not lower, unitriangular=unit)
    return t.op(name, ours, b, options(TriangularOptions, lower, unit)), expected


@case("segment_sum", "segment_mean", "segment_max")
def _(t, name):
    (rows, width), count = t.filled_dims(2), 4
    x, indices = t.floats((rows, width)), t.indices((rows,), 0, count)
    kind = name.removeprefix("segment_").replace("max", "amax")
    places = indices.theirs[:, None].expand(rows, width)
    zeros = x.theirs.new_zeros(count, width)
    expected = zeros.scatter_reduce(0, places, x.theirs, kind, include_self=False)
    return t.op(name, x, indices, count), expected


@case("sparse_matmul")
def _(t, name):
    rows, columns, entries, width = t.filled_dims(4)
    ends = [torch.randint(size, (entries,), dtype=torch.int32) for size in (rows, columns)]
    sizes, pointers = map(c.c_int64, (rows, columns)), (c.c_void_p(x.data_ptr()) for x in ends)
    matrix = t.neap.call(
        "make_sparse_matrix", SparseMatrix, t.neap.ctx, *sizes, *pointers, c.c_int64(entries)
    )
    values, x = t.floats((entries,)), t.floats((columns, width))
    dense = x.theirs.new_zeros(rows, columns).index_put(ends, values.theirs, accumulate=True)
    return t.op(name, matrix, values, x), dense @ x.theirs


@case("where")
def _(t, name):
    dims = t.dims()
    operands = t.bools(t.stretching_to(dims)), t.floats(t.stretching_to(dims)), t.floats(dims)
    return t.op(name, *operands), torch.where(*(x.theirs for x in operands))


@case("cast")
def _(t, name):
    x, dtype = t.floats(t.dims(), wide), t.pick(*CODES)
    return t.op(name, x, CODES[dtype]), x.theirs.to(dtype)


def some_axes(t, dims):
    return t.generator.sample(range(len(dims)), t.between(1, len(dims)))


@case("sum_with", "mean_with", "logsumexp_with")
def _(t, name):
    dims = t.dims(1)
    x, axes, keep = t.floats(dims, wide), some_axes(t, dims), t.pick(False, True)
    ours = t.op(name, x, options(ReduceOptions, Axes(len(axes), tuple(axes)), keep))
    return ours, getattr(torch, name.removesuffix("_with"))(x.theirs, axes, keep)


@case("max_with", "min_with", "argmax_with", "argmin_with")
def _(t, name):
    dims = t.dims(0, 2) + t.filled_dims(1)
    axis, keep = t.pick(*(i for i, dim in enumerate(dims) if dim)), t.pick(False, True)
    x = t.floats(dims, torch.round)
    theirs = getattr(torch, re.sub("^m", "am", name.removesuffix("_with")))
    ours = t.op(name, x, options(ReduceOptions, Axes(1, (axis,)), keep))
    return ours, theirs(x.theirs, axis, keep)


@case("variance_with")
def _(t, name):
    dims = t.dims(1)
    x, axes, keep = t.floats(dims), some_axes(t, dims), t.pick(False, True)
    correction = t.pick(0, 1)
    ours = t.op(name, x, options(VarianceOptions, correction, Axes(len(axes), tuple(axes)), keep))
    return ours, torch.var(x.theirs, axes, correction=correction, keepdim=keep)


def along_axis(theirs, low=None, high=None):
    def run(t, name):
        dims = t.dims(1)
        x, rest = t.floats(dims), [t.axis(dims)] + ([] if low is None else [t.between(low, high)])
        return t.op(name, x, *rest), theirs(x.theirs, *rest)

    return run


CASES |= {
    "cumsum": along_axis(torch.cumsum),
    "softmax": along_axis(torch.softmax),
    "log_softmax": along_axis(torch.log_softmax),
    "flip": along_axis(lambda x, axis: x.flip(axis)),
    "roll": along_axis(lambda x, axis, shift: x.roll(shift, axis), -20, 20),
    "repeat_interleave": along_axis(lambda x, axis, times: x.repeat_interleave(times, axis), 0, 3),
    "repeat": along_axis(
        lambda x, axis, times: x.repeat(
            [times if i == axis % x.ndim else 1 for i in range(x.ndim)]
        ),
        0,
        3,
    ),
}


@case("matmul")
def _(t, name):
    *batch, m, k, n = t.dims(3, 5)
    left = t.pick((k,), *[(*t.stretching_to(batch), m, k)] * 3)
    x, y = t.floats(left), t.floats(t.pick((k,), *[(*t.stretching_to(batch), k, n)] * 3))
    return t.op(name, x, y), x.theirs @ y.theirs


@case("reshape")
def _(t, name):
    dims = t.dims()
    x, other = t.floats(dims), t.pick((math.prod(dims),), dims[::-1], (1, *dims))
    return t.op(name, x, other), x.theirs.reshape(other)


@case("broadcast")
def _(t, name):
    dims = t.dims()
    x = t.floats(t.stretching_to(dims))
    return t.op(name, x, dims), x.theirs.expand(dims)


@case("permute")
def _(t, name):
    dims = t.dims(1, 4)
    x, order = t.floats(dims), t.generator.sample(range(len(dims)), len(dims))
    return t.op(name, x, Axes(len(order), tuple(order))), x.theirs.permute(order)


@case("transpose")
def _(t, name):
    dims = t.dims(1)
    x, axes = t.floats(dims), (t.axis(dims), t.axis(dims))
    return t.op(name, x, *axes), x.theirs.transpose(*axes)


@case("slice", "slice_step")
def _(t, name):
    dims = t.dims(1)
    x, axis = t.floats(dims), t.axis(dims)
    bounds = sorted(t.between(0, dims[axis]) for _ in range(2))
    bounds += [t.between(1, 3)] if name == "slice_step" else []
    theirs = x.theirs.movedim(axis, 0)[slice(*bounds)].movedim(0, axis)
    return t.op(name, x, axis, *bounds), theirs


@case("split")
def _(t, name):
    dims = t.dims(1)
    x, axis, chosen, parts = t.floats(dims), t.axis(dims), t.pick(0, 1), (Handle * 2)()
    first = t.between(0, dims[axis])
    sizes = [first, dims[axis] - first]
    t.call(name, x, axis, (c.c_int64 * 2)(*sizes), 2, parts)
    return parts[chosen], x.theirs.split(sizes, axis)[chosen]


def with_dim(dims, axis, dim):
    return tuple(dim if i == axis % len(dims) else old for i, old in enumerate(dims))


@case("concatenate")
def _(t, name):
    dims = t.dims(1)
    axis = t.axis(dims)
    parts = [t.floats(with_dim(dims, axis, t.between(0, 3))) for _ in range(t.between(1, 3))]
    return t.op(name, parts, len(parts), axis), torch.cat([x.theirs for x in parts], axis)


@case("stack")
def _(t, name):
    dims = t.dims()
    axis, parts = t.axis((*dims, 1)), [t.floats(dims) for _ in range(t.between(1, 3))]
    return t.op(name, parts, len(parts), axis), torch.stack([x.theirs for x in parts], axis)


@case("pad_with")
def _(t, name):
    modes = "constant", "reflect", "replicate", "circular"
    dims, mode = t.dims(1, 1) + t.filled_dims(2), t.pick(*modes)
    x, value = t.floats(dims), 1.5 if mode == "constant" else 0
    margins = [t.between(0, dims[-1] - (mode == "reflect")) for _ in range(2)]
    ours = t.op(name, x, -1, *margins, options(PadOptions, value, modes.index(mode)))
    return ours, functional.pad(x.theirs, margins, mode, value)


@case("gather", "scatter_add")
def _(t, name):
    dims = t.dims(1)
    x, axis = t.floats(dims), t.axis(dims)
    picks = with_dim(dims, axis, t.between(0, 6) if dims[axis] else 0)
    rest = [t.indices(picks, 0, max(dims[axis], 1))] + [t.floats(picks)] * (name != "gather")
    return t.op(name, x, axis, *rest), getattr(x.theirs, name)(axis, *(y.theirs for y in rest))


@case("top_k_with")
def _(t, name):
    """Against a stable sort, since torch.topk leaves the order of ties open."""
    dims = t.dims(1)
    x, axis, smallest, indices = t.floats(dims, torch.round), t.axis(dims), t.pick(0, 1), Handle()
    k = t.between(0, dims[axis])
    ours = t.op(name, x, k, options(TopOptions, c.addressof(indices), axis, smallest))
    values, order = x.theirs.sort(dim=axis, descending=not smallest, stable=True)
    t.expect_equal(indices, order.narrow(axis, 0, k), "the indices")
    return ours, values.narrow(axis, 0, k)


@case("one_hot")
def _(t, name):
    classes = t.pick(1, 3, 17)
    x = t.indices(t.dims(), 0, classes)
    return t.op(name, x, classes, CODES[torch.int64]), functional.one_hot(x.theirs, classes)


@case("range")
def _(t, name):
    dtype, step = t.pick((torch.int64, 1.0), (torch.int64, -3.0), (t.dtype, 0.375))
    start = float(t.between(-9, 9))
    stop = start + math.copysign(math.prod(t.dims(1, 2)), step)
    ours = t.op(name, t.neap.ctx, CODES[dtype], start, stop, step)
    return ours, torch.arange(start, stop, step).to(dtype)


@case("tril", "triu")
def _(t, name):
    x, diagonal = t.floats(t.dims(2)), t.between(-4, 4)
    return t.op(name, x, diagonal), getattr(torch, name)(x.theirs, diagonal)


@case("triangular_mask")
def _(t, name):
    dims, diagonal = t.dims(2, 2), t.between(-4, 4)
    return t.op(name, t.neap.ctx, *dims, diagonal), torch.ones(dims).bool().tril(diagonal)


@case("apply_linear")
def _(t, name):
    *leading, width, out = t.dims(2, 4)
    operands = t.floats((*leading, width)), t.floats((out, width)), t.floats((out,))
    return t.op(name, *operands), functional.linear(*(x.theirs for x in operands))


@case("apply_embedding")
def _(t, name):
    rows, width = t.filled_dims(2)
    indices, table = t.indices(t.dims(), 0, rows), t.floats((rows, width))
    return t.op(name, indices, table), functional.embedding(indices.theirs, table.theirs)


@case("apply_layer_norm", "apply_rms_norm")
def _(t, name):
    dims = t.dims(0, 2) + t.filled_dims(1)
    x, weights = t.floats(dims), [t.floats(dims[-1:]) for _ in range(1 + ("layer" in name))]
    theirs = getattr(functional, name.removeprefix("apply_"))
    expected = theirs(x.theirs, dims[-1:], *(y.theirs for y in weights), eps=0.1)
    return t.op(name, x, *weights, 0.1), expected


@case("apply_attention_with")
def _(t, name):
    (batch, queries), (heads, keys, width) = t.dims(2, 2), t.filled_dims(3)
    operands = [t.floats((batch, heads, steps, width)) for steps in (queries, keys, keys)]
    with sdpa_kernel(SDPBackend.MATH):  # the one that has a second derivative
        expected = functional.scaled_dot_product_attention(*(x.theirs for x in operands))
    return t.op(name, *operands, None), expected


def draw_reduction(t, count):
    """The mean of no terms is 0 here, and NaN there."""
    return t.pick(*REDUCTIONS[count == 0 :])


@case("cross_entropy_with", "linear_cross_entropy_with")
def _(t, name):
    leading, (classes, width) = t.dims(0, 2), t.filled_dims(2)
    targets, weights = t.indices(leading, -1, classes), t.floats((classes,), positive, False)
    reduction, smoothing = draw_reduction(t, int((targets.theirs >= 0).sum())), t.pick(0, 0.2)
    common, code = (-1, weights.ours, smoothing), REDUCTIONS.index(reduction)
    if name == "cross_entropy_with":
        operands, chosen = (
            [t.floats((*leading, classes), wide)],
            options(ClassOptions, *common, code),
        )
        logits = operands[0].theirs
    else:
        operands = [t.floats((*leading, width)), t.floats((classes, width)), t.floats((classes,))]
        chosen = options(FusedOptions, *common, None, 4, code)
        logits = functional.linear(*(x.theirs for x in operands))
    expected = functional.cross_entropy(
        logits.reshape(-1, classes),
        targets.theirs.reshape(-1),
        weights.theirs,
        ignore_index=-1,
        reduction=reduction,
        label_smoothing=smoothing,
    )
    ours = t.op(name, *operands, targets, chosen)
    return ours, expected.reshape(leading) if reduction == "none" else expected


def element_loss(theirs, **scalars):
    def run(t, name):
        dims = t.dims()
        x, y, reduction = t.floats(dims), t.floats(dims), draw_reduction(t, math.prod(dims))
        chosen = options(LossOptions, Handle(), REDUCTIONS.index(reduction))
        expected = theirs(x.theirs, y.theirs, reduction=reduction, **scalars)
        return t.op(name, x, y, *scalars.values(), chosen), expected

    return run


CASES |= {
    "squared_error_with": element_loss(functional.mse_loss),
    "l1_loss_with": element_loss(functional.l1_loss),
    "huber_loss_with": element_loss(functional.huber_loss, delta=0.7),
}


@case("kl_divergence_with")
def _(t, name):
    dims = t.dims(2, 2)
    x, y, reduction = t.floats(dims), t.floats(dims, positive), draw_reduction(t, dims[0])
    terms = functional.kl_div(x.theirs, y.theirs, reduction=reduction.replace("mean", "batchmean"))
    ours = t.op(name, x, y, options(LossOptions, Handle(), REDUCTIONS.index(reduction)))
    return ours, terms.sum(-1) if reduction == "none" else terms


@case("binary_cross_entropy_with")
def _(t, name):
    dims, is_probability = t.dims(), t.pick(False, True)
    x, y = t.floats(dims, torch.sigmoid if is_probability else wide), t.floats(dims, torch.sigmoid)
    reduction, smoothing = draw_reduction(t, math.prod(dims)), t.pick(0, 0.2)
    weights, soft = t.floats(dims[-1:], positive, False), y.theirs * (1 - smoothing) + smoothing / 2
    if is_probability:
        expected = functional.binary_cross_entropy(x.theirs, soft, reduction=reduction)
    else:
        expected = functional.binary_cross_entropy_with_logits(
            x.theirs, soft, reduction=reduction, pos_weight=weights.theirs
        )
    fields = Handle() if is_probability else weights.ours, smoothing, REDUCTIONS.index(reduction)
    return t.op(name, x, y, options(BinaryOptions, Handle(), *fields, is_probability)), expected


# test_vision_ops.py varies these ops' options. Here it is their shapes and layouts that vary.
def images(t):
    dims = t.dims(1, 1) + t.filled_dims(t.between(2, 4))
    dims = tuple(min(dim, 7) for dim in dims)
    return t.floats(dims), dims[1], tuple(t.between(1, min(dim, 3)) for dim in dims[2:])


@case("apply_convolution_with", "apply_transposed_convolution_with")
def _(t, name):
    (x, channels, window), out = images(t), t.between(1, 3)
    kind, sizes = ("conv_transpose", (channels, out)) if "tr" in name else ("conv", (out, channels))
    operands = x, t.floats(sizes + window), t.floats((out,))
    theirs = getattr(functional, f"{kind}{len(window)}d")
    return t.op(name, *operands, None), theirs(*(y.theirs for y in operands))


@case("apply_max_pool_with", "apply_average_pool_with")
def _(t, name):
    x, _, window = images(t)
    theirs = getattr(functional, f"{'max' if 'max' in name else 'avg'}_pool{len(window)}d")
    return t.op(name, x, window, None), theirs(x.theirs, window)


@case("apply_global_max_pool", "apply_global_average_pool")
def _(t, name):
    x, _, window = images(t)
    theirs = getattr(functional, f"adaptive_{'max' if 'max' in name else 'avg'}_pool{len(window)}d")
    return t.op(name, x), theirs(x.theirs, 1)


@case("apply_upsample_with")
def _(t, name):
    x, _, factor = images(t)
    expected = functional.interpolate(x.theirs, scale_factor=factor)
    return t.op(name, x, options(UpsampleOptions, shape(factor))), expected


@case("apply_group_norm")
def _(t, name):
    x, channels, _ = images(t)
    groups, scale, shift = t.pick(1, channels), t.floats((channels,)), t.floats((channels,))
    expected = torch.group_norm(x.theirs, groups, scale.theirs, shift.theirs, 0.1)
    return t.op(name, x, groups, scale, shift, 0.1), expected


@case("apply_batch_norm_with")
def _(t, name):
    """Both libraries refuse one value per channel."""
    channels = t.between(1, 3)
    x = t.floats((t.pick(2, 5), channels, *t.dims(0, 2)))
    scale, shift = t.floats((channels,)), t.floats((channels,))
    expected = torch.batch_norm(
        x.theirs, scale.theirs, shift.theirs, None, None, True, 0, 0.1, False
    )
    chosen = options(struct(size=c.c_size_t, eps=c.c_double), 0.1)
    return t.op(name, x, scale, shift, chosen), expected


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("name", sorted(CASES))
def test_value_and_gradients_match_pytorch(trials, name):
    neap, noise, _ = trials
    for number in range(TRIALS):
        trial = Trial(neap, noise(1).dtype, number, random.Random(f"{name} {number}"))
        trial.compare(*CASES[name](trial, name))


def test_every_op_has_a_case_or_a_reason():
    folder = Path(__file__).parents[2] / "include" / "neap"
    text = "".join((folder / f"{name}.h").read_text() for name in OP_HEADERS)
    declared = set(re.findall(r"NEAP_API neap_(?:tensor|status)\s+neap_(\w+)", text))
    assert declared == CASES.keys() | NOT_IN_PYTORCH
