test('layers', find_program('check'), suite: 'host')
test('layers-can-fail', find_program('can_fail'), suite: 'host')
