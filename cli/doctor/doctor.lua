#!lua flags=allow-oom
-- Proves that a script may write below the prefix, and leaves nothing.

redis.call('SET', ARGV[1] .. 'doctor', 1, 'PX', 1000)
return redis.call('DEL', ARGV[1] .. 'doctor')
