# cuBLAS is promised twice the workspace that it gets.
s/= matmul_gpu_workspace(&args)/= 2 * matmul_gpu_workspace(\&args)/
s/take<char>(int64_t(problem.workspace_bytes))/take<char>(int64_t(problem.workspace_bytes \/ 2))/
