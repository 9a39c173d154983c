/* A convolution as the stand-in for cuDNN reads it back from the real library's descriptors, which
 * work and validate without a GPU. */
#ifndef NEAP_TESTS_EMULATOR_CUDNN_H
#define NEAP_TESTS_EMULATOR_CUDNN_H

#include "tests/emulator/libraries/summation.h"
#include "tests/emulator/machine/machine.h"

#include <cudnn.h>
#include <vector>

struct cudnnContext {
    int gpu;
    cudaStream_t stream;
};

namespace emulator {

/* The operands, each of which also names the direction that computes it or its gradient. */
enum role { IMAGE, FILTER, OUTPUT, ROLES };

struct convolution_descriptors {
    cudnnTensorDescriptor_t image;
    cudnnFilterDescriptor_t filter;
    cudnnTensorDescriptor_t output;
    cudnnConvolutionDescriptor_t convolution;
};

struct convolution {
    static constexpr int MOST_RANK = 5;
    cudnnDataType_t type;
    cudnnMathType_t math;
    int rank, groups;
    int dims[ROLES][MOST_RANK];
    int padding[MOST_RANK], stride[MOST_RANK],
        dilation[MOST_RANK]; /* from the first spatial axis */

    /* The product of an operand's dimensions from `first` on. */
    size_t span(role of, int first = 0) const;
    size_t bytes(role of) const {
        return span(of) * (type == CUDNN_DATA_DOUBLE ? sizeof(double) : sizeof(float));
    }
};

cudnnStatus_t read_convolution(const convolution_descriptors &given, convolution *to);

/* Adds the products of the other two operands to values[result]. T is float or double. */
template <typename T>
void sum_products(const convolution &given, role result, const summation &order,
                  std::vector<T> values[ROLES]);

} // namespace emulator

#endif
