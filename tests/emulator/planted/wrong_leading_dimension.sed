# The output's leading dimension is the one that it would have in column-major order.
s/problem.out = {args.n, args.m, out_leading,/problem.out = {args.n, args.m, args.m,/
