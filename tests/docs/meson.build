settings_page = find_program('settings')
settings_table = executable('settings_table', 'settings_table.c', dependencies: internals_dep)
test('settings-page', settings_page, args: settings_table, suite: 'host')
run_target('update-settings', command: [settings_page, settings_table, '--update'])

test('pages', find_program('pages'), suite: 'host')
test('pages-can-fail', find_program('can_fail'), suite: 'host')
