# A copy does not wait for the kernels that still use its memory.
s/status = cudaStreamWaitEvent(.*);/status = cudaSuccess;/
