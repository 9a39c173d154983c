"""libneap through ctypes, for comparing its ops and layers with PyTorch's."""

import ctypes as c

import torch

NO_BUDGET = 2**63 - 1
DTYPES = {torch.float32: (0, 2e-4), torch.float64: (1, 1e-10)}  # neap's code, and a tolerance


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


class Library:
    def __init__(self, path, device, dtype):
        self.functions = c.CDLL(path)
        chosen = options(OpenOptions, device, NO_BUDGET, 0, 0, DTYPES[dtype][0])
        self.ctx = c.c_void_p(self.call("open_with", c.c_void_p, chosen))

    def call(self, name, result, *arguments):
        function = self.functions[f"neap_{name}"]
        function.restype = result
        return function(*arguments)

    def op(self, name, *arguments):
        return self.call(name, Handle, *arguments)

    def put(self, x):
        data = c.c_void_p(x.data_ptr())
        return self.op("from_array", self.ctx, DTYPES[x.dtype][0], shape(x.shape), data)

    def get(self, handle, dtype):
        assert self.call("message", c.c_char_p, self.ctx) == b""
        size = self.call("shape_of", Shape, handle)
        x = torch.empty(size.dims[: size.rank], dtype=dtype)
        place = c.c_void_p(x.data_ptr()), c.c_int64(x.numel())
        assert self.call("to_array", c.c_int, handle, DTYPES[dtype][0], *place) == 0
        return x

    def compare(self, inputs, ours, theirs, label):
        """Of the output, and of each input's gradient under a random weighting."""
        dtype = inputs[0].dtype
        exact = [x.double().clone().requires_grad_() for x in inputs]
        expected = theirs(*exact)
        weighting = torch.randn(expected.shape).to(dtype)
        expected.backward(weighting.double())
        variables = [self.op("variable", self.put(x)) for x in inputs]
        output = ours(*variables)
        self.call("backward_from", c.c_int, output, self.put(weighting))
        handles = [output, *(self.op("grad", x) for x in variables)]
        for handle, value in zip(handles, [expected, *(x.grad for x in exact)], strict=True):
            tolerance = DTYPES[dtype][1]
            torch.testing.assert_close(
                self.get(handle, dtype).double(),
                value.detach(),
                rtol=tolerance,
                atol=tolerance,
                msg=lambda text: f"{label}: {text}",
            )
