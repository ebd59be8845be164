foreach name : ['checkpoint', 'count_lines', 'journal']
  executable(name, name + '.c', dependencies: vmio_dep)
endforeach
