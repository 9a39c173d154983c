# Nothing here is installed, so it is built for the tests and by `meson compile examples`.
example_options = {'dependencies': neap, 'build_by_default': false}
examples = {}
example_programs = []
small_examples = [
  'custom_reversible', 'data_parallel', 'deep_network', 'first_gradient', 'gradient_penalty',
  'graph_network', 'physics_informed',  'reversible_gru', 'train_lm', 'two_moons',
]
foreach name : small_examples
  examples += {name: executable(name, name + '.c', kwargs: example_options)}
endforeach

# It needs Criterion, so tests/examples builds it.
custom_op_example = files('custom_op/softplus.c', 'custom_op/test_softplus.c')

# The larger models, each one file that builds with models/run.c.
model_examples = [
  'lstm_translator',
  'transformer_translator',
  'unet',
  'vision_transformer',
]
foreach name : model_examples
  shared = ['models/run.c'] + (name.endswith('_translator') ? ['models/corpus.c'] : [])
  examples += {name: executable(name, 'models' / name + '.c', shared, kwargs: example_options)}
endforeach

foreach name, example : examples
  example_programs += example
endforeach
alias_target('examples', example_programs)
