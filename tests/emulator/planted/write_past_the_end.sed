# Dropout stores a whole pack where only part of one is left.
s/store(args.out, first, size, x);/store(args.out, first, PACK, x);/
