foreach model : ['channel', 'doorbell', 'grid_barrier', 'pipe']
  test('model-' + model, find_program('check'), args: files(model + '.pml'), suite: 'host',
       timeout: 300)
endforeach
