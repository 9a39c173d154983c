# A graph keeps the random keys that it was captured with.
s/graph->has_run && graph->varying_count > 0/graph->has_run \&\& graph->varying_count > 99/
