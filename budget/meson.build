library_sources += files(
  'batch.c',
  'candidates.c',
  'dry_run.c',
  'measure.c',
  'planner.c',
  'refusal.c',
  'survey.c',
)
