examples = {}
foreach name : ['deep_network', 'first_gradient']
  examples += {name: executable(name, name + '.c', dependencies: neap)}
endforeach
