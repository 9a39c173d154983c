# The host looks at the fault record, to save a launch.
/^void run_update/,$ s/if (table.tiles > 0)/if (table.tiles > 0 \&\& args.fault->code == FAULT_NONE)/
