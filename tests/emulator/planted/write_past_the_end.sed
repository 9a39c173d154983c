# Dropout stores a whole pack where only part of one is left.
s/args.is_narrow, first, size, x);/args.is_narrow, first, PACK, x);/
