"""libneap through ctypes, for comparing its ops and layers with PyTorch's."""

import ctypes as c

import torch

NO_BUDGET = 2**63 - 1
CODES = {torch.float32: 0, torch.float64: 1, torch.int64: 3, torch.bool: 5}  # of neap_dtype
TOLERANCES = {torch.float32: 2e-4, torch.float64: 1e-10}


def struct(**fields):
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


Handle = struct(ctx=c.c_void_p, slot=c.c_uint32, generation=c.c_uint32)
Shape = struct(rank=c.c_int, dims=c.c_int64 * 8)
# An options struct may stop after any field.
OpenOptions = struct(
    size=c.c_size_t,
    device=c.c_char_p,
    budget=c.c_int64,
    seed=c.c_uint64,
    threads=c.c_int,
    dtype=c.c_int,
)


def shape(dims):
    return Shape(len(dims), tuple(dims))


def options(kind, *fields):
    return c.byref(kind(c.sizeof(kind), *fields))


def widened(x):
    return x.double() if x.is_floating_point() else x


class Library:
    def __init__(self, path, device, dtype):
        self.functions = c.CDLL(path)
        chosen = options(OpenOptions, device, NO_BUDGET, 0, 0, CODES[dtype])
        self.ctx = c.c_void_p(self.call("open_with", c.c_void_p, chosen))

    def call(self, name, result, *arguments):
        function = self.functions[f"neap_{name}"]
        function.restype = result
        return function(*arguments)

    def op(self, name, *arguments):
        return self.call(name, Handle, *arguments)

    def put(self, x):
        data = c.c_void_p(x.data_ptr())
        return self.op("from_array", self.ctx, CODES[x.dtype], shape(x.shape), data)

    def get(self, handle):
        assert self.call("message", c.c_char_p, self.ctx) == b""
        code, size = self.call("dtype_of", c.c_int, handle), self.call("shape_of", Shape, handle)
        dtype = next(dtype for dtype in CODES if CODES[dtype] == code)
        x = torch.empty(size.dims[: size.rank], dtype=dtype)
        place = c.c_void_p(x.data_ptr()), c.c_int64(x.numel())
        assert self.call("to_array", c.c_int, handle, code, *place) == 0
        return x

    def expect_close(self, handle, expected, dtype, label, equal_nan=False):
        """Within the tolerance of `dtype`, which is that of the inputs."""
        torch.testing.assert_close(
            widened(self.get(handle)),
            widened(expected.detach()),
            rtol=TOLERANCES[dtype],
            atol=TOLERANCES[dtype],
            equal_nan=equal_nan,
            msg=lambda text: f"{label}: {text}",
        )

    def backward_in_both(self, ours, theirs):
        """From one random weighting of the two outputs."""
        weighting = torch.randn(theirs.shape)
        theirs.backward(weighting.to(theirs.dtype))
        self.call("backward_from", c.c_int, ours, self.put(weighting.to(self.get(ours).dtype)))

    def compare_second(self, ours, theirs, leaves, dtype, label):
        """Hessian-vector products of a random weighting of the outputs' tanh.

        `leaves` has each input in both libraries.
        """
        if theirs.numel() == 0:  # PyTorch fails on some
            return
        our_leaves, their_leaves = zip(*leaves, strict=True)
        weighting = torch.randn(theirs.shape)
        vectors = [torch.randn(leaf.shape) for leaf in their_leaves]
        slopes = torch.autograd.grad(
            theirs.tanh(),
            their_leaves,
            weighting.to(theirs.dtype),
            create_graph=True,
            materialize_grads=True,
        )
        total = sum((slope * vector).sum() for slope, vector in zip(slopes, vectors, strict=True))
        expected = torch.autograd.grad(
            total, their_leaves, retain_graph=True, materialize_grads=True
        )
        loss = self.op("mul", self.op("tanh", ours), self.put(weighting.to(self.get(ours).dtype)))
        least = torch.float32 if self.get(ours).dtype == torch.float32 else dtype
        array = Handle * len(leaves)
        given, products = array(*(self.put(vector.to(dtype)) for vector in vectors)), array()
        self.call("hvp_with", c.c_int, loss, array(*our_leaves), given, len(leaves), products, None)
        for product, exact in zip(products, expected, strict=True):
            scale = exact.nan_to_num(0, 0, 0).abs().max().clamp(min=1) if exact.numel() else 1
            scaled = self.op("mul_scalar", product, c.c_double(1 / scale))
            self.expect_close(scaled, exact / scale, least, f"second derivative, {label}", True)

    def compare(self, inputs, ours, theirs, label, second=True):
        """The output of two functions, and each input's first and second derivatives."""
        exact = [x.double().clone().requires_grad_() for x in inputs]
        variables = [self.op("variable", self.put(x)) for x in inputs]
        output, expected = ours(*variables), theirs(*exact)
        self.expect_close(output, expected, inputs[0].dtype, label)
        leaves = list(zip(variables, exact, strict=True))
        if second:
            self.compare_second(output, expected, leaves, inputs[0].dtype, label)
        self.backward_in_both(output, expected)
        for variable, x in zip(variables, exact, strict=True):
            self.expect_close(self.op("grad", variable), x.grad, inputs[0].dtype, label)
