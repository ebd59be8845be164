command_sources += files(
  'budget.c', 'catalog.c', 'chunks.c', 'commands.c', 'drops.c', 'events.c', 'governor.c',
  'report.c', 'streams.c', 'survey.c', 'trees.c',
)
