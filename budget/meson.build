library_sources += files(
  'absent_gpu.c',
  'batch.c',
  'candidates.c',
  'dry_run.c',
  'measure.c',
  'planner.c',
  'refusal.c',
  'streaming.c',
  'survey.c',
)
