/* Reads a convolution from cuDNN's descriptors, and computes it without the back ends' code. */
#include "tests/emulator/libraries/cudnn.h"

#include <algorithm>

namespace emulator {
namespace {

cudnnStatus_t read_tensor(cudnnTensorDescriptor_t tensor, role of, convolution *to) {
    cudnnDataType_t type = CUDNN_DATA_HALF;
    int rank = 0, strides[convolution::MOST_RANK];
    if (cudnnStatus_t status = cudnnGetTensorNdDescriptor(tensor, convolution::MOST_RANK, &type,
                                                          &rank, to->dims[of], strides))
        return status;
    REQUIRE(type == to->type && rank == to->rank, CUDNN_STATUS_BAD_PARAM,
            "a tensor's type or rank differs from the filter's");
    for (int axis = 0; axis < rank; axis++)
        REQUIRE(size_t(strides[axis]) == to->span(of, axis + 1), CUDNN_STATUS_NOT_SUPPORTED,
                "only dense tensors with their channels first are emulated");
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t read_settings(const convolution_descriptors &given, convolution *to) {
    cudnnTensorFormat_t format = CUDNN_TENSOR_NHWC;
    cudnnConvolutionMode_t mode = CUDNN_CONVOLUTION;
    cudnnDataType_t compute = CUDNN_DATA_HALF;
    int axes = 0;
    for (cudnnStatus_t status :
         {cudnnGetFilterNdDescriptor(given.filter, convolution::MOST_RANK, &to->type, &format,
                                     &to->rank, to->dims[FILTER]),
          cudnnGetConvolutionNdDescriptor(given.convolution, convolution::MOST_RANK - 2, &axes,
                                          to->padding, to->stride, to->dilation, &mode, &compute),
          cudnnGetConvolutionGroupCount(given.convolution, &to->groups),
          cudnnGetConvolutionMathType(given.convolution, &to->math)})
        if (status != CUDNN_STATUS_SUCCESS)
            return status;
    REQUIRE((axes == 2 || axes == 3) && to->rank == 2 + axes, CUDNN_STATUS_NOT_SUPPORTED,
            "a convolution has two or three spatial axes");
    REQUIRE(format == CUDNN_TENSOR_NCHW && mode == CUDNN_CROSS_CORRELATION && compute == to->type &&
                (compute == CUDNN_DATA_FLOAT || compute == CUDNN_DATA_DOUBLE),
            CUDNN_STATUS_NOT_SUPPORTED, "that format, mode or type is not emulated");
    return CUDNN_STATUS_SUCCESS;
}

/* Where one product finds each operand, within a plane or a window. */
struct offsets {
    size_t in[ROLES];
};

std::vector<offsets> list_products(const convolution &given) {
    std::vector<offsets> products = {{}};
    for (int axis = 2; axis < given.rank; axis++) {
        const int image = given.dims[IMAGE][axis], taps = given.dims[FILTER][axis];
        const int outputs = given.dims[OUTPUT][axis];
        std::vector<offsets> finer;
        for (const offsets &outer : products)
            for (int64_t n = 0; n < int64_t(taps) * outputs; n++) {
                int64_t tap = n / outputs, out = n % outputs;
                int64_t source = out * given.stride[axis - 2] + tap * given.dilation[axis - 2] -
                                 given.padding[axis - 2];
                if (source >= 0 && source < image)
                    finer.push_back({{outer.in[IMAGE] * size_t(image) + size_t(source),
                                      outer.in[FILTER] * size_t(taps) + size_t(tap),
                                      outer.in[OUTPUT] * size_t(outputs) + size_t(out)}});
            }
        products.swap(finer);
    }
    return products;
}

template <typename T>
UNSANITIZED void add_products(T *const at[ROLES], int result, const offsets *products,
                              size_t count) {
    int a = (result + 1) % ROLES, b = (result + 2) % ROLES;
    for (const offsets *next = products; next < products + count; next++)
        at[result][next->in[result]] += at[a][next->in[a]] * at[b][next->in[b]];
}

/* FFT and Winograd, which need a stride of 1, mix a whole tile before they multiply. Each result
 * then carries rounding on the scale of its neighbours, even if it should be exactly 0. Adding that
 * scale first and taking it off last has the same effect. */
template <typename T>
T transform_offset(const convolution &given, const summation &order, const std::vector<T> &a,
                   const std::vector<T> &b) {
    bool has_stride_1 = std::all_of(given.stride, given.stride + given.rank - 2,
                                    [](int stride) { return stride == 1; });
    if (!has_stride_1 || given.span(FILTER, 2) == 1 || order.parts == 1)
        return 0;
    auto largest = [](const std::vector<T> &values) {
        T most = 0;
        for (T value : values)
            most = std::isfinite(value) ? std::max(most, std::abs(value)) : most;
        return most;
    };
    return 4 * largest(a) * largest(b);
}

} // namespace

size_t convolution::span(role of, int first) const {
    size_t count = 1;
    for (int axis = first; axis < rank; axis++)
        count *= size_t(dims[of][axis]);
    return count;
}

cudnnStatus_t read_convolution(const convolution_descriptors &given, convolution *to) {
    if (cudnnStatus_t status = read_settings(given, to))
        return status;
    int expected[convolution::MOST_RANK] = {};
    for (cudnnStatus_t status :
         {read_tensor(given.image, IMAGE, to), read_tensor(given.output, OUTPUT, to),
          cudnnGetConvolutionNdForwardOutputDim(given.convolution, given.image, given.filter,
                                                to->rank, expected)})
        if (status != CUDNN_STATUS_SUCCESS)
            return status;
    REQUIRE(std::equal(expected, expected + to->rank, to->dims[OUTPUT]) &&
                to->dims[IMAGE][1] == to->dims[FILTER][1] * to->groups &&
                to->dims[FILTER][0] % to->groups == 0,
            CUDNN_STATUS_BAD_PARAM, "the shapes do not fit");
    return CUDNN_STATUS_SUCCESS;
}

template <typename T>
void sum_products(const convolution &given, role result, const summation &order,
                  std::vector<T> values[ROLES]) {
    const std::vector<offsets> products = list_products(given);
    const auto filters = size_t(given.dims[FILTER][0]), inputs = size_t(given.dims[FILTER][1]);
    const auto groups = size_t(given.groups);
    const T offset =
        transform_offset(given, order, values[(result + 1) % ROLES], values[(result + 2) % ROLES]);
    std::vector<T> &part = values[result], totals(part.size());
    std::fill(part.begin(), part.end(), offset);
    auto add_plane = [&](int64_t term) {
        /* The axes that are summed over come first, so that the parts divide them. */
        size_t examples = size_t(given.dims[OUTPUT][0]), rest = size_t(term), index[ROLES];
        const size_t sizes[ROLES] = {filters, examples, inputs};
        for (int turn = ROLES; turn-- > 0; rest /= sizes[(result + turn) % ROLES])
            index[(result + turn) % ROLES] = rest % sizes[(result + turn) % ROLES];
        size_t filter = index[IMAGE], example = index[FILTER], input = index[OUTPUT];
        size_t group = filter * groups / filters;
        T *at[ROLES] = {
            &values[IMAGE][((example * groups + group) * inputs + input) * given.span(IMAGE, 2)],
            &values[FILTER][(filter * inputs + input) * given.span(FILTER, 2)],
            &values[OUTPUT][(example * filters + filter) * given.span(OUTPUT, 2)]};
        add_products(at, result, products.data(), products.size());
    };
    order.visit(int64_t(size_t(given.dims[OUTPUT][0]) * filters * inputs), add_plane, [&] {
        for (size_t i = 0; i < part.size(); i++)
            totals[i] += std::exchange(part[i], offset) - offset;
    });
    part.swap(totals);
}

template void sum_products(const convolution &, role, const summation &, std::vector<float> *);
template void sum_products(const convolution &, role, const summation &, std::vector<double> *);

} // namespace emulator
