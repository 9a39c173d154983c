examples = {}
foreach name : ['custom_reversible', 'deep_network', 'first_gradient', 'two_moons']
  examples += {name: executable(name, name + '.c', dependencies: neap)}
endforeach

# It needs Criterion, so tests/examples builds it.
custom_op_example = files('custom_op/softplus.c', 'custom_op/test_softplus.c')
