"""A case for each op, which draws operands and returns a call in each library.

neap's is C: the op's arguments, or a whole expression if that starts with "neap_".
Where PyTorch has no such op, its function is what its users would write.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from peers.op_draws import Dims, Draw, Operand

Function = Callable[..., Any]
Call = tuple[str, Function]
Case = Callable[[Draw, str], Call]

CASES: dict[str, Case] = {}


def case(names: str) -> Callable[[Case], Case]:
    def register(function: Case) -> Case:
        CASES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def positive(x: Tensor) -> Tensor:
    return x.abs() + 0.25


def c_list(macro: str, values: Dims) -> str:
    return f"NEAP_{macro}({', '.join(map(str, values))})"


def with_dim(dims: Dims, axis: int, dim: int) -> Dims:
    return (*dims[:axis], dim, *dims[axis + 1 :])


def swiglu(gate: Tensor, x: Tensor) -> Tensor:
    return functional.silu(gate) * x


OTHER_NAMES: dict[str, Function] = {
    "add_scalar": torch.add,
    "mul_scalar": torch.mul,
    "pow_scalar": torch.pow,
    "equal": torch.eq,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "copy": partial(torch.clone, memory_format=torch.contiguous_format),
    "swiglu": swiglu,
    "max": torch.amax,
    "min": torch.amin,
    "variance": torch.var,
    "squared_error": functional.mse_loss,
    "binary_cross_entropy": functional.binary_cross_entropy_with_logits,
    "diag": torch.diag_embed,
    "diagonal": partial(torch.diagonal, dim1=-2, dim2=-1),
    "log_determinant": lambda a: torch.linalg.slogdet(a)[1],
    "solve": torch.linalg.solve,
    "solve_triangular": partial(torch.linalg.solve_triangular, upper=True),
    "apply_max_pool": functional.max_pool2d,
    "apply_average_pool": functional.avg_pool2d,
    "apply_global_max_pool": partial(functional.adaptive_max_pool2d, output_size=1),
    "apply_global_average_pool": partial(functional.adaptive_avg_pool2d, output_size=1),
}


def peer(name: str) -> Function:
    plain = name.removeprefix("apply_")
    return OTHER_NAMES.get(name) or getattr(torch, plain, None) or getattr(functional, plain)


def alike(name: str, operands: list[Operand], *scalars: float) -> Call:
    """For an op that takes the same arguments in both libraries."""
    function = peer(name)
    text = ", ".join(map(str, [*operands, *scalars]))
    return text, (lambda *tensors: function(*tensors, *scalars)) if scalars else function


@case("neg abs square exp expm1 erf sin cos tanh sigmoid relu softplus gelu gelu_tanh silu copy")
def _(d: Draw, name: str) -> Call:
    return alike(name, [d.floats(d.dims())])


@case("log log1p sqrt")
def _(d: Draw, name: str) -> Call:
    return alike(name, [d.floats(d.dims(), positive)])


@case("add_scalar mul_scalar leaky_relu elu clamp")
def _(d: Draw, name: str) -> Call:
    return alike(name, [d.floats(d.dims())], *((-0.5, 1.0) if name == "clamp" else (0.3,)))


@case("pow_scalar")
def _(d: Draw, name: str) -> Call:
    return alike(name, [d.floats(d.dims(), positive)], d.choice((2, 3, 0.5, -1, -0.5, 1.7, 4)))


@case("equal not_equal less less_equal greater greater_equal")
@case("add sub mul div pow maximum minimum swiglu")
def _(d: Draw, name: str) -> Call:
    dims = d.dims()
    return alike(name, [d.floats(dims, positive), d.floats(d.stretching_to(dims), positive)])


@case("logical_and logical_or logical_not")
def _(d: Draw, name: str) -> Call:
    dims = d.dims()
    sizes = [dims] if name == "logical_not" else [dims, d.stretching_to(dims)]
    return alike(name, [d.bools(size) for size in sizes])


@case("where")
def _(d: Draw, name: str) -> Call:
    dims = d.dims()
    return alike(name, [d.bools(d.stretching_to(dims)), d.floats(dims), d.floats(dims)])


@case("cast")
def _(d: Draw, name: str) -> Call:
    others = {"F32": torch.float32, "F64": torch.float64, "I64": torch.int64, "I32": torch.int32}
    to = d.choice([each for each in others if others[each] != d.dtype])
    return f"{d.floats(d.dims())}, NEAP_{to}", lambda x: x.to(others[to])


@case("sum mean max min argmax argmin logsumexp variance")
def _(d: Draw, name: str) -> Call:
    x, function = d.floats(d.dims()), peer(name)
    count = 1 if name.startswith("arg") else d.choice((1, d.randint(1, len(x.dims))))
    axes = tuple(sorted(d.sample(range(len(x.dims)), count)))
    dim = axes if count > 1 else axes[0]
    return f"{x}, .axes = {c_list('AXES', axes)}", lambda x: function(x, dim)


@case("cumsum softmax log_softmax")
def _(d: Draw, name: str) -> Call:
    x = d.floats(d.dims())
    return alike(name, [x], d.axis(x))


@case("flip roll repeat repeat_interleave")
def _(d: Draw, name: str) -> Call:
    x = d.floats(d.dims(share=0.5))
    axis, count = d.axis(x), d.choice((2, 3))
    repeats = with_dim((1,) * len(x.dims), axis, count)
    functions: dict[str, Function] = {
        "flip": lambda x: x.flip(axis),
        "roll": lambda x: x.roll(count, axis),
        "repeat": lambda x: x.repeat(repeats),
        "repeat_interleave": lambda x: x.repeat_interleave(count, axis),
    }
    return f"{x}, {axis}" + f", {count}" * (name != "flip"), functions[name]


@case("reshape")
def _(d: Draw, name: str) -> Call:
    x = d.floats(d.dims())
    return f"{x}, NEAP_SHAPE(-1)", lambda x: x.reshape(-1)


# A view costs nothing until it is read, so these are copied.
@case("permute transpose broadcast slice slice_step")
def _(d: Draw, name: str) -> Call:
    dims = d.dims(2, 3, 4)
    x = d.floats(with_dim(dims, d.randrange(len(dims)), 1) if name == "broadcast" else dims)
    order, axis = tuple(d.sample(range(len(dims)), len(dims))), d.axis(x)
    cut = (*[slice(None)] * axis, slice(1, None, 2 if name == "slice_step" else 1))
    views: dict[str, Call] = {
        "permute": (c_list("AXES", order), lambda x: x.permute(order)),
        "transpose": (f"{order[0]}, {order[1]}", lambda x: x.transpose(order[0], order[1])),
        "broadcast": (c_list("SHAPE", dims), lambda x: x.expand(dims)),
        "slice": (f"{axis}, 1, NEAP_TO_END", lambda x: x[cut]),
        "slice_step": (f"{axis}, 1, NEAP_TO_END, 2", lambda x: x[cut]),
    }
    (arguments, view), copy = views[name], peer("copy")
    return f"neap_copy(neap_{name}({x}, {arguments}))", lambda x: copy(view(x))


@case("split")
def _(d: Draw, name: str) -> Call:
    dims = d.dims(share=0.5)
    axis = d.randrange(len(dims))
    x = d.floats(with_dim(dims, axis, 2 * dims[axis]))
    text = f"neap_split({x}, {axis}, NULL, 2, rig->results), neap_copy(rig->results[1])"
    return text, lambda x: peer("copy")(x.split(dims[axis], axis)[1])


@case("concatenate stack")
def _(d: Draw, name: str) -> Call:
    dims, function = d.dims(share=0.5), peer(name)
    parts = [d.floats(dims) for _ in range(d.choice((2, 3)))]
    axis = d.randrange(len(dims) + (name == "stack"))
    return f"rig->operands, {len(parts)}, {axis}", lambda *parts: function(parts, axis)


@case("pad")
def _(d: Draw, name: str) -> Call:
    x, mode = d.floats(d.dims(3)), d.choice(("constant", "reflect", "replicate", "circular"))
    text = f"{x}, -1, 1, 1, .mode = NEAP_PAD_{mode.upper()}"
    return text, lambda x: functional.pad(x, (1, 1), mode)


@case("gather scatter_add")
def _(d: Draw, name: str) -> Call:
    x, function = d.floats(d.dims(share=0.5)), peer(name)
    axis = d.axis(x)
    rest = [d.indices(x.dims, x.dims[axis])] + ([] if name == "gather" else [d.floats(x.dims)])
    return ", ".join(map(str, [x, axis, *rest])), lambda x, *rest: function(x, axis, *rest)


@case("top_k")
def _(d: Draw, name: str) -> Call:
    x = d.floats(d.dims(1, 2, 2, 3, share=0.25))
    axis = d.choice((d.axis(x), len(x.dims) - 1))
    k = min(x.dims[axis], d.choice((1, 5, 50, x.dims[axis])))
    return f"{x}, {k}, .axis = {axis}, .indices = rig->results", lambda x: x.topk(k, axis)[0]


@case("tril triu")
def _(d: Draw, name: str) -> Call:
    return alike(name, [d.floats(d.dims(2, 3))], d.randint(-1, 1))


@case("one_hot")
def _(d: Draw, name: str) -> Call:
    count, classes = d.dims(2)
    text = f"{d.indices((count,), classes)}, {classes}, {d.c_dtype}"
    return text, lambda x: functional.one_hot(x, classes).to(d.dtype)


@case("range eye triangular_mask random_uniform random_normal random_integers")
def _(d: Draw, name: str) -> Call:
    rows, columns = dims = d.dims(2)
    count, dtype, shape = rows * columns, d.dtype, c_list("SHAPE", dims)
    side = math.isqrt(count)
    makers: dict[str, Call] = {
        "range": (f"{d.c_dtype}, 0, {count}, 1", lambda: torch.arange(count, dtype=dtype)),
        "eye": (f"{d.c_dtype}, {side}", lambda: torch.eye(side, dtype=dtype)),
        "triangular_mask": (
            f"{rows}, {columns}, 0",
            lambda: torch.ones(dims, dtype=torch.bool).tril_(),
        ),
        "random_uniform": (f"{d.c_dtype}, {shape}", lambda: torch.rand(dims, dtype=dtype)),
        "random_normal": (f"{d.c_dtype}, {shape}", lambda: torch.randn(dims, dtype=dtype)),
        "random_integers": (f"NEAP_I64, {shape}, 0, 1000", lambda: torch.randint(1000, dims)),
    }
    arguments, function = makers[name]
    return f"rig->ctx, {arguments}" + ", rig->key" * name.startswith("random"), function


@case("random_categorical")
def _(d: Draw, name: str) -> Call:
    return f"{d.floats(d.dims(2))}, rig->key", lambda x: x.softmax(-1).multinomial(1)


@case("matmul apply_linear")
def _(d: Draw, name: str) -> Call:
    m, k, n = (d.by_size((4, 8, 24), (1, 3, 67, 201, 515), (256, 512, 768)) for _ in range(3))
    if name == "apply_linear":
        return alike(name, [d.floats((m, k)), d.weight(n, k), d.weight(n)])
    batch = (d.choice((1, 1, 3)),) if m * k * n > 1 << 12 else (d.by_size((1, 4), (999,), (1,)),)
    return alike(name, [d.floats((*batch, m, k)), d.floats((*d.choice((batch, ())), k, n))])


@case("inverse solve solve_triangular log_determinant diagonal")
def _(d: Draw, name: str) -> Call:
    size = d.by_size((2, 4, 8), (3, 13, 45), (64, 128, 256))
    batch = d.by_size((1, 4), (1, 30000 // size**2), (1, (1 << 18) // size**2))
    ridge = 3 * math.sqrt(size) * torch.eye(size)
    a = d.operand(
        (batch, size, size), lambda dims: (torch.randn(dims) + ridge).to(d.dtype), True, True
    )
    if name == "log_determinant":
        return f"{a}, NULL", peer(name)
    if name == "diagonal":
        return f"neap_copy(neap_diagonal({a}))", lambda a: a.diagonal(0, -2, -1).clone()
    return alike(
        name, [a] if name == "inverse" else [a, d.floats((batch, size, d.choice((1, size))))]
    )


@case("diag")
def _(d: Draw, name: str) -> Call:
    rows, columns = d.dims(2)
    return alike(name, [d.floats((rows, math.isqrt(columns) + 1))])


@case("segment_sum segment_mean segment_max")
def _(d: Draw, name: str) -> Call:
    width, rows = sorted(d.dims(2))
    count, kind = max(1, rows // d.choice((2, 16))), "mean" if "mean" in name else "amax"

    def function(x: Tensor, indices: Tensor) -> Tensor:
        zeros = x.new_zeros(count, width)
        if name == "segment_sum":
            return zeros.index_add_(0, indices, x)
        return zeros.scatter_reduce_(0, indices[:, None].expand_as(x), x, kind, include_self=False)

    return f"{d.floats((rows, width))}, {d.indices((rows,), count)}, {count}", function


@case("sparse_matmul")
def _(d: Draw, name: str) -> Call:
    width, size = sorted(d.dims(2, share=0.25))
    ends = torch.randint(size, (2, 8 * size), dtype=torch.int32)
    d.matrix = size, ends[0], ends[1]
    ones = torch.ones(8 * size, dtype=d.dtype)
    matrix = torch.sparse_coo_tensor(ends, ones, (size, size)).to_sparse_csr()
    return f"rig->matrix, NEAP_NONE, {d.floats((size, width))}", lambda x: matrix @ x


@case("apply_embedding")
def _(d: Draw, name: str) -> Call:
    width, count = sorted(d.dims(2))
    rows = max(1, count // d.choice((1, 8)))
    return f"{d.indices((count,), rows)}, {d.weight(rows, width)}", functional.embedding


@case("apply_layer_norm apply_rms_norm")
def _(d: Draw, name: str) -> Call:
    x, function = d.floats(d.dims(2, 3)), getattr(functional, name.removeprefix("apply_"))
    width = x.dims[-1:]
    weights = [d.weight(*width) for _ in range(1 + ("layer" in name))]
    text = ", ".join(map(str, [x, *weights, 1e-5]))
    return text, lambda x, *weights: function(x, width, *weights, eps=1e-5)


@case("apply_dropout")
def _(d: Draw, name: str) -> Call:
    return f"{d.floats(d.dims())}, 0.1, rig->key", partial(functional.dropout, p=0.1)


def head_dims(d: Draw) -> Dims:
    steps = d.by_size((4, 16), (37, 101, 333), (256, 512))
    width = d.by_size((8, 16), (20, 24, 40), (32, 64, 128))
    return d.by_size((1, 2), (1, 3), (2,)), d.by_size((2,), (3, 5), (4, 8)), steps, width


@case("apply_attention")
def _(d: Draw, name: str) -> Call:
    dims, causal = head_dims(d), d.random() < 0.5
    text = f"{d.floats(dims)}, {d.floats(dims)}, {d.floats(dims)}, .causal = {causal:d}"
    return text, partial(functional.scaled_dot_product_attention, is_causal=causal)


@case("apply_rotary")
def _(d: Draw, name: str) -> Call:
    """PyTorch has its sines ready."""
    *_, steps, width = dims = head_dims(d)
    frequencies = 10000 ** -(torch.arange(0, width, 2).double() / width)
    angles = torch.outer(torch.arange(steps), frequencies).repeat(1, 2)
    cosines, sines = angles.cos().to(d.dtype), angles.sin().to(d.dtype)

    def function(x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return x * cosines + torch.cat((-second, first), -1) * sines

    return str(d.floats(dims)), function


@case("apply_lstm apply_gru")
def _(d: Draw, name: str) -> Call:
    batch, steps = d.by_size((1, 4), (1, 7, 19), (32, 64)), d.by_size((4,), (11, 37), (32,))
    width, hidden = (d.by_size((8, 16), (33, 75), (128, 256)) for _ in range(2))
    gates, function = (4 if name == "apply_lstm" else 3) * hidden, peer(name)
    x = d.floats((batch, steps, width))
    weights = d.weight(gates, width), d.weight(gates, hidden), d.weight(gates), d.weight(gates)
    zeros = torch.zeros(1, batch, hidden, dtype=d.dtype)
    state = (zeros, zeros) if name == "apply_lstm" else zeros
    text = f"{x}, ((neap_recurrent_weights){{{', '.join(map(str, weights))}}}), NULL"
    return text, lambda x, *weights: function(x, state, weights, True, 1, 0, True, False, True)[0]


@case("cross_entropy")
def _(d: Draw, name: str) -> Call:
    rows, classes = d.dims(2)
    return alike(name, [d.floats((rows, classes)), d.indices((rows,), classes)])


@case("linear_cross_entropy")
def _(d: Draw, name: str) -> Call:
    (rows, classes), width = d.dims(2, share=0.5), d.by_size((8,), (19, 67), (128,))
    operands = d.floats((rows, width)), d.weight(classes, width), d.weight(classes)
    text = ", ".join(map(str, [*operands, d.indices((rows,), classes)]))
    return text, lambda x, w, b, t: functional.cross_entropy(functional.linear(x, w, b), t)


@case("squared_error l1_loss huber_loss kl_divergence binary_cross_entropy")
def _(d: Draw, name: str) -> Call:
    dims = d.dims(2) if name == "kl_divergence" else d.dims()
    x, target = d.floats(dims), d.floats(dims, torch.sigmoid, has_gradient=False)
    if name == "kl_divergence":
        return f"{x}, {target}", partial(functional.kl_div, reduction="batchmean")
    return f"{x}, {target}" + ", 1" * (name == "huber_loss"), peer(name)


@case("dice_loss")
def _(d: Draw, name: str) -> Call:
    def function(p: Tensor, t: Tensor) -> Tensor:
        overlap, total = (p * t).sum((2, 3)), p.sum((2, 3)) + t.sum((2, 3))
        return (1 - (2 * overlap + 1e-5) / (total + 1e-5)).mean()

    dims = d.image()
    return f"{d.floats(dims, torch.sigmoid)}, {d.floats(dims, torch.sigmoid, False)}", function


@case("apply_convolution apply_transposed_convolution")
def _(d: Draw, name: str) -> Call:
    (batch, channels, *sides), out = d.image(), d.image()[1]
    sides = d.choice((sides, sides, sides, [math.prod(sides)], [4, sides[0] // 2, sides[1] // 2]))
    window, stride = d.choice((1, 3, 3, 5)), d.choice((1, 1, 2))
    groups = channels if window > 1 and d.random() < 0.2 else 1
    out, kind = channels if groups > 1 else out, "conv_transpose" if "tr" in name else "conv"
    x = d.floats((max(2, batch // 2), channels, *sides))
    first, second = (out, channels) if kind == "conv" else (channels, out)
    weight, bias = d.weight(first, second // groups, *[window] * len(sides)), d.weight(out)
    text = f".stride = NEAP_SHAPE({stride}), .padding = NEAP_SHAPE({window // 2})"
    function = getattr(functional, f"{kind}{len(sides)}d")
    function = partial(function, stride=stride, padding=window // 2, groups=groups)
    return f"{x}, {weight}, {bias}, {text}, .groups = {groups}", function


@case("apply_max_pool apply_average_pool")
def _(d: Draw, name: str) -> Call:
    (window, stride, padding), function = d.choice(((2, 2, 0), (3, 2, 1), (3, 1, 1))), peer(name)
    text = f".stride = NEAP_SHAPE({stride}), .padding = NEAP_SHAPE({padding})"
    text = f"{d.floats(d.image())}, NEAP_SHAPE({window}, {window}), {text}"
    return text, lambda x: function(x, window, stride, padding)


@case("apply_global_max_pool apply_global_average_pool")
def _(d: Draw, name: str) -> Call:
    return alike(name, [d.floats(d.image())])


@case("apply_upsample")
def _(d: Draw, name: str) -> Call:
    (batch, *rest), mode = d.image(), d.choice(("nearest", "bilinear"))
    text = (
        f"{d.floats((batch // 2, *rest))}, .mode = NEAP_UPSAMPLE_{mode.removeprefix('bi').upper()}"
    )
    return text, partial(functional.interpolate, scale_factor=2, mode=mode)


@case("apply_batch_norm apply_group_norm")
def _(d: Draw, name: str) -> Call:
    x = d.floats(d.choice((d.image(), d.image(), d.dims(2))))
    channels = x.dims[1]
    weights = f"{d.weight(channels)}, {d.weight(channels)}"
    if name == "apply_batch_norm":
        return f"{x}, {weights}", lambda x, *w: torch.batch_norm(
            x, w[0], w[1], None, None, True, 0, 1e-5, False
        )
    groups = math.gcd(channels, 8) if channels > 16 else 1
    return f"{x}, {groups}, {weights}, 1e-5", lambda x, *w: torch.group_norm(x, groups, *w)


@case("apply_random_flip apply_drop_path")
def _(d: Draw, name: str) -> Call:
    x = d.floats(d.image())
    each, dtype = (x.dims[0], 1, 1, 1), d.dtype
    if name == "apply_random_flip":
        return f"{x}, -1, rig->key", lambda x: torch.where(torch.rand(each) < 0.5, x.flip(-1), x)
    return (
        f"{x}, 0.2, rig->key",
        lambda x: x * torch.empty(each, dtype=dtype).bernoulli_(0.8).div_(0.8),
    )


@case("apply_random_crop")
def _(d: Draw, name: str) -> Call:
    x = d.floats(d.image())
    side = x.dims[-1]

    def function(x: Tensor) -> Tensor:
        corners = torch.randint(5, (len(x), 2)).tolist()
        pairs = zip(functional.pad(x, (2, 2, 2, 2)), corners, strict=True)
        return torch.stack([image[:, i : i + side, j : j + side] for image, (i, j) in pairs])

    return f"{x}, NEAP_SHAPE({side}, {side}), 2, rig->key", function
