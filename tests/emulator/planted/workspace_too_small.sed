# cuBLAS is promised twice the workspace that it gets.
s/take<char>(int64_t(problem.workspace_bytes))/take<char>(int64_t(problem.workspace_bytes \/ 2))/
