# The host looks at the fault record, to save a launch.
/^void run_update/,$ s/table all(args);/&\n    if (args.settings.fault->code != FAULT_NONE)\n        return;/
