# The output's leading dimension is the one that it would have in column-major order.
s/problem.out = {args.n, args.m, args.n,/problem.out = {args.n, args.m, args.m,/
