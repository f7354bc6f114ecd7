-- Proves that a script may write below the prefix, and leaves nothing.

call('SET', keys.access_check, 1, 'PX', 1000)
call('DEL', keys.access_check)
return {}
