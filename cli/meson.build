# The path from bindir to libdir, so that the command finds its library wherever the two are put.
bin_parts = (get_option('prefix') / get_option('bindir')).split('/')
lib_parts = (get_option('prefix') / get_option('libdir')).split('/')
shared_parts = 0
foreach part : bin_parts
  if shared_parts == lib_parts.length() or part != lib_parts[shared_parts]
    break
  endif
  shared_parts += 1
endforeach
library_path = '$ORIGIN'
foreach i : range(shared_parts, bin_parts.length())
  library_path += '/..'
endforeach
foreach i : range(shared_parts, lib_parts.length())
  library_path += '/' + lib_parts[i]
endforeach

# Its files include each other from here, so that the library's private headers stay out of reach.
command_include = include_directories('.')

neap_command = executable(
  'neap',
  'check.c',
  'devices.c',
  'evaluate.c',
  'main.c',
  'paths.c',
  'images/classifier.c',
  'images/data.c',
  'images/flow.c',
  'images/predict.c',
  'images/train.c',
  'lm/chat.c',
  'lm/corpus.c',
  'lm/export.c',
  'lm/folder.c',
  'lm/pretrained.c',
  'lm/printing.c',
  'lm/sample.c',
  'lm/sizes.c',
  'lm/tokenize.c',
  'lm/train.c',
  'lm/validation.c',
  'options/arguments.c',
  'options/help.c',
  'options/manual.c',
  'options/options.c',
  'options/spelling.c',
  'output/output.c',
  'output/progress.c',
  'planning/block_list.c',
  'planning/forecast.c',
  'planning/plan.c',
  'planning/refusal.c',
  'seq2seq/pairs.c',
  'seq2seq/sizes.c',
  'seq2seq/train.c',
  'seq2seq/translate.c',
  'training/best.c',
  'training/checkpoint.c',
  'training/checks.c',
  'training/fine_tuning.c',
  'training/interrupt.c',
  'training/log.c',
  'training/optimizer.c',
  'training/outputs.c',
  'training/profile.c',
  'training/record.c',
  'training/report.c',
  'training/sizes.c',
  'training/team.c',
  'training/train.c',
  'training/workload.c',
  include_directories: command_include,
  dependencies: [neap, utf8proc],
  install: true,
  install_rpath: library_path,
)
meson.override_find_program('neap', neap_command)

if meson.can_run_host_binaries()
  custom_target(
    output: 'neap.1',
    command: [neap_command, '--manual'],
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man1',
    install_tag: 'man',
  )
else
  summary('manual page', 'left out: the command prints it, and the cross file has no exe_wrapper')
endif
